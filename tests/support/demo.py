import re
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.deployment import GPUTIDE, Api, Process, clean_environment
from tests.support.servers import free_port
from tests.support.waiting import until


@contextmanager
def demo(folder, **variables):
    """`gputide demo`, once it has said where it is."""
    port, env = free_port(), clean_environment(HOME=str(folder), **variables)
    process = Process([*GPUTIDE, "demo", "--port", str(port)], env, folder / "demo.log")
    try:
        until(lambda: process.is_alive() and "Ctrl-C" in process.log.read_text(), 240)
        said, url = process.log.read_text(), f"http://127.0.0.1:{port}"
        password, token = re.search(r"(?s)password (\S+).*TOKEN=(\S+)", said).groups()
        yield SimpleNamespace(said=said, url=url, password=password, api=Api(url, token))
    finally:
        process.popen.terminate()
        process.popen.wait()
