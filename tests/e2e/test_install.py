"""The pasted install command, on a copy-on-write view of this machine, through a proxy and a private authority."""

import os
import select
import socket
import ssl
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.deployment import Site, clean_environment
from tests.support.waiting import until

SERVER = "https://gpus.test"
SESSION = """
set -e
for tree in etc opt var/lib; do
    mkdir -p "$SCRATCH/upper/$tree" "$SCRATCH/work/$tree"
    mount -t overlay overlay -o "lowerdir=/$tree,upperdir=$SCRATCH/upper/$tree,workdir=$SCRATCH/work/$tree" "/$tree"
done
mount -t tmpfs run /run
mount -t tmpfs log /var/log
curl -fsS "$SERVER/agent/v1/install" | sh -s -- --token "$TOKEN" --yes --simulate-gpus 1xT4 --yield-after 2m
cp /etc/systemd/system/gputide-agent.service /etc/gputide-agent.env "$SCRATCH"

# Start it as systemd would: with the unit's command, and only the variables of its file.
command=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/gputide-agent.service)
env -i PATH="$PATH" PYTHONPATH="$PYTHONPATH" sh -c "set -a; . /etc/gputide-agent.env; exec $command" &
echo "uid $(id -u gputide-task)"
read -r _
kill $! && wait

echo "the owner's" > /var/lib/gputide-agent/notes
/opt/gputide-agent/bin/gputide agent uninstall --yes
rm /var/lib/gputide-agent/notes
rmdir /var/lib/gputide-agent
echo left: $(grep -l gputide /etc/passwd /etc/group; find "$SCRATCH/upper" /run -iname '*gputide*')
"""


def tls_proxy(listener, context, server_port):
    """Accepts CONNECT for any name, and answers it itself with the test's own server behind TLS."""

    def relay(near):
        with suppress(OSError), near:
            near.recv(65536)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with context.wrap_socket(near, server_side=True) as secure:
                far = socket.create_connection(("127.0.0.1", server_port))
                while True:
                    for source in [secure] if secure.pending() else select.select([secure, far], [], [])[0]:
                        if not (data := source.recv(65536)):
                            return
                        (far if source is secure else secure).sendall(data)

    with suppress(OSError):
        while True:
            threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()


@pytest.fixture
def borrowed_packages(tmp_path):
    """The agent's dependencies, so that the test needs no package index."""
    (tmp_path / "borrowed").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "gputide" not in path.name and not path.name.startswith("pip"):
            (tmp_path / "borrowed" / path.name).symlink_to(path)
    return {"PYTHONPATH": str(tmp_path / "borrowed"), "PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1"}


def test_one_command_installs_a_working_agent_and_uninstalling_leaves_nothing(tmp_path, borrowed_packages):
    needs.sandbox()
    if os.geteuid() != 0:
        pytest.skip("needs root, to install into a private view of the system")
    certificate, key = tmp_path / "authority.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=gpus.test", "-out", certificate]
    names = ["-keyout", key, "-addext", "subjectAltName=DNS:gpus.test"]
    subprocess.run([needs.program("openssl"), *request, *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    with Site(tmp_path, public_url=SERVER) as site, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tls_proxy, args=[listener, context, site.port], daemon=True).start()
        host = site.owner.ok("POST", "hosts/", {"name": "new"})
        assert host["install_command"].startswith(f"curl -fsS {SERVER}/agent/v1/install | sudo")
        site.cli("lend", "new", "always", user=site.owner)
        env = {name: value for name, value in clean_environment().items() if "proxy" not in name.lower()}
        env |= borrowed_packages | {"SERVER": SERVER, "TOKEN": host["join_token"], "SCRATCH": str(tmp_path)}
        env |= dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE"), str(certificate))
        env["HTTPS_PROXY"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        env["PATH"] = f"{Path(sys.executable).resolve().parent}:{env['PATH']}:/usr/sbin"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", SESSION], env=env, **pipes) as session:
            try:
                uid = next(line for line in session.stdout if line.startswith("uid ")).split()[1]
                until(lambda: site.owner.ok("GET", f"hosts/{host['id']}/")["status"] == "online")
                task = site.borrower.final(site.borrower.ok("POST", "tasks/", {"command": ["id", "-u"]})["id"])
                assert site.borrower.log(task["id"]).decode().strip() == uid
            finally:
                said = session.communicate("\n", timeout=60)[0]

    unit = (tmp_path / "gputide-agent.service").read_text()
    assert ('"--yield-after=120s"' in unit, host["join_token"] in unit, said.strip()) == (True, False, "left:")
