"""Running `gputide demo`."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.deployment import GPUTIDE, Api, Process, clean_environment
from tests.support.servers import free_port


@contextmanager
def demo(folder, **variables):
    """Start the demo with `folder` as HOME. Yield its `url`, its `output`, and its user's `password` and `api`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = clean_environment(HOME=str(folder), **variables)
    process = Process([*GPUTIDE, "demo", "--port", str(port)], env, folder / "demo.log")
    try:
        process.until(lambda: "Ctrl-C" in process.log.read_text(), seconds=240)
        output = process.log.read_text()
        password = re.search(r"password (\S+)", output)[1]
        token = re.search(r"TOKEN=(\S+)", output)[1]
        yield SimpleNamespace(output=output, url=url, password=password, api=Api(url, token))
    finally:
        process.popen.terminate()
        process.popen.wait()
