"""The pasted install command, on a copy-on-write view of this machine, through a proxy and a private authority."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from pathlib import Path

from tests.support import needs
from tests.support.deployment import Site
from tests.support.index import PackageIndex, download_for_the_agent
from tests.support.waiting import until

SERVER = "https://gpus.test"
SESSION = """
set -e
for tree in etc opt usr var/lib; do
    mkdir -p "$SCRATCH/upper/$tree" "$SCRATCH/work/$tree"
    mount -t overlay overlay -o "lowerdir=/$tree,upperdir=$SCRATCH/upper/$tree,workdir=$SCRATCH/work/$tree" "/$tree"
done
mount -t tmpfs run /run
mount -t tmpfs log /var/log
install() { curl -fsS "$SERVER/agent/v1/install" | sh -s -- --yes "$@"; }

# One that fails its last check leaves nothing.
install --token "$TOKEN" --simulate-gpus 1xT4 --package-index "$INDEX" --hours "now and then" 2>&1 && exit
echo "after a failure:" $(find "$SCRATCH/upper" -iname '*gputide*')

install --token "$TOKEN" --simulate-gpus 1xT4 --package-index "$INDEX" --yield-after 2m
install --keep-options --allow-checks
echo "environments: $(ls /opt/gputide-agent/versions | wc -l)"
cp /etc/systemd/system/gputide-agent.service /etc/gputide-agent.env "$SCRATCH"

# Start it as systemd would: with the unit's command, and only the variables of its file.
command=$(sed -n 's/^ExecStart=//p' /etc/systemd/system/gputide-agent.service)
env -i PATH="$PATH" sh -c "set -a; . /etc/gputide-agent.env; exec $command" &
echo "uid $(id -u gputide-task)"
read -r _
kill $! && wait

echo "the owner's" > /var/lib/gputide-agent/notes
gputide agent uninstall --yes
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


def system_python_version():
    """The script would install what is missing from the system's mirror, which this test does not have."""
    needs.program("gcc")
    question = "import ensurepip, sys; assert sys.version_info >= (3, 11); print('%d.%d' % sys.version_info[:2])"
    done = subprocess.run([needs.program("/usr/bin/python3"), "-c", question], capture_output=True, text=True)
    if done.returncode or not Path(f"/usr/include/python{done.stdout.strip()}/Python.h").exists():
        needs.missing("a python3 of 3.11 or later, with venv and headers")
    return done.stdout.strip()


def test_one_command_installs_a_working_agent_and_uninstalling_leaves_nothing(tmp_path):
    needs.sandbox()
    needs.root("to install into a private view of the system")
    needs.program("curl")
    python_version = system_python_version()
    certificate, key = tmp_path / "authority.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=gpus.test", "-out", certificate]
    names = ["-keyout", key, "-addext", "subjectAltName=DNS:gpus.test"]
    subprocess.run([needs.program("openssl"), *request, *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    with (
        Site(tmp_path, public_url=SERVER) as site,
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(PackageIndex(tmp_path / "index")) as index,
    ):
        threading.Thread(target=tls_proxy, args=[listener, context, site.port], daemon=True).start()
        download_for_the_agent(index.folder, site.url, python_version)
        host = site.owner.ok("POST", "hosts/", {"name": "new"})
        assert host["install_command"].startswith(f"curl -fsS {SERVER}/agent/v1/install | sh -s -- --token ")
        site.cli("lend", "new", "always", user=site.owner)
        env = {
            "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HTTPS_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "SSL_CERT_FILE": str(certificate),
            "CURL_CA_BUNDLE": str(certificate),
            "SERVER": SERVER,
            "TOKEN": host["join_token"],
            "INDEX": index.url,
            "SCRATCH": str(tmp_path),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", SESSION], env=env, **pipes) as session:
            try:
                said = read_until(session, "uid ")
                until(lambda: site.owner.ok("GET", f"hosts/{host['id']}/")["status"] == "online")
                task = site.borrower.final(site.borrower.ok("POST", "tasks/", {"command": ["id", "-u"]})["id"])
                assert said[-1] == f"uid {site.borrower.log(task['id']).decode()}"
            finally:
                said_last = session.communicate("\n", timeout=60)[0]

    assert "after a failure:\n" in said
    assert "environments: 1\n" in said
    assert said_last == "left:\n"
    unit = (tmp_path / "gputide-agent.service").read_text()
    assert '"--yield-after=120s"' in unit
    assert '"--allow-checks"' in unit
    assert host["join_token"] not in unit
    assert index.url in (tmp_path / "gputide-agent.env").read_text()


def read_until(session, start):
    lines = []
    for line in session.stdout:
        lines.append(line)
        if line.startswith(start):
            return lines
    raise AssertionError("".join(lines))
