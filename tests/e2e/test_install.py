"""The pasted install command, run on a copy-on-write view of this machine.

It reaches the server through a proxy, and has to trust a private certificate authority.
"""

import select
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import needs
from tests.support.deployment import Site, run_command
from tests.support.servers import start_thread
from tests.support.waiting import until

SERVER = "https://gpus.test"
CHUNK_BYTES = 65536
OWNERS_SESSION = """
set -e
for tree in etc opt usr var/lib; do
    mkdir -p "$SCRATCH/upper/$tree" "$SCRATCH/work/$tree"
    mount -t overlay overlay -o "lowerdir=/$tree,upperdir=$SCRATCH/upper/$tree,workdir=$SCRATCH/work/$tree" "/$tree"
done
mount -t tmpfs run /run
mount -t tmpfs log /var/log
install() { curl -fsS "$SERVER/agent/v1/install" | sh -s -- --yes "$@"; }

# An installation that fails its last check leaves nothing behind.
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


def make_certificate(folder):
    """Return the paths of a self-signed certificate for SERVER, and of its key."""
    certificate = folder / "authority.pem"
    key = folder / "key.pem"
    command = [needs.program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=gpus.test", "-addext", "subjectAltName=DNS:gpus.test"]
    command += ["-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


@contextmanager
def tls_proxy(certificate, key, server_port):
    """Yield the URL of a proxy that accepts CONNECT for any name, and leads to the test's own server behind TLS."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    def serve(connection):
        with suppress(OSError), connection:
            connection.recv(CHUNK_BYTES)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with context.wrap_socket(connection, server_side=True) as client:
                relay(client, socket.create_connection(("127.0.0.1", server_port)))

    def accept(listener):
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                start_thread(serve, connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        start_thread(accept, listener)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def relay(client, server):
    """Copy in both directions until either side closes. One thread does both, since TLS sockets are not thread-safe."""
    while True:
        if client.pending():  # Bytes that TLS has already decrypted do not wake select.
            readable = [client]
        else:
            readable, _, _ = select.select([client, server], [], [])
        for source in readable:
            data = source.recv(CHUNK_BYTES)
            if not data:
                return
            target = server if source is client else client
            target.sendall(data)


def require_system_python():
    """Return the version of the system's Python, which must have all that the install script would otherwise fetch."""
    needs.program("gcc")
    question = "import ensurepip, sys; assert sys.version_info >= (3, 11); print('%d.%d' % sys.version_info[:2])"
    result = run_command([needs.program("/usr/bin/python3"), "-c", question])
    version = result.stdout.strip()
    if result.returncode or not Path(f"/usr/include/python{version}/Python.h").exists():
        needs.missing("a python3 of 3.11 or later, with venv and headers")
    return version


def read_lines_until(process, prefix):
    """Return a process's lines of output, up to the first that begins with `prefix`."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if line.startswith(prefix):
            return lines
    raise AssertionError("".join(lines))


def test_one_command_installs_a_working_agent_and_uninstalling_leaves_nothing(tmp_path, prepared, index):
    needs.sandbox()
    needs.root("to install into a private view of the system")
    needs.program("curl")
    python_version = require_system_python()
    certificate, key = make_certificate(tmp_path)

    with (
        Site(tmp_path, prepared=prepared, public_url=SERVER) as site,
        tls_proxy(certificate, key, site.port) as proxy_url,
    ):
        bo = site.borrower
        index.download_agent_dependencies(site.url, python_version)
        host = site.owner.ok("POST", "hosts/", {"name": "new"})
        assert host["install_command"].startswith(f"curl -fsS {SERVER}/agent/v1/install | sh -s -- --token ")
        site.cli("lend", "new", "always", user=site.owner)
        env = {
            "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HTTPS_PROXY": proxy_url,
            "SSL_CERT_FILE": str(certificate),
            "CURL_CA_BUNDLE": str(certificate),
            "SERVER": SERVER,
            "TOKEN": host["join_token"],
            "INDEX": index.url,
            "SCRATCH": str(tmp_path),
        }
        command = ["unshare", "--mount", "sh", "-c", OWNERS_SESSION]
        with subprocess.Popen(
            command, env=env, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as session:
            try:
                install_lines = read_lines_until(session, "uid ")
                until(lambda: site.owner.ok("GET", f"hosts/{host['id']}/")["status"] == "online")
                task_id = bo.ok("POST", "tasks/", {"command": ["id", "-u"]})["id"]
                bo.final(task_id)
                assert install_lines[-1] == f"uid {bo.log(task_id).decode()}"
            finally:
                uninstall_output, _ = session.communicate("\n", timeout=60)

    assert "after a failure:\n" in install_lines
    assert "environments: 1\n" in install_lines
    assert uninstall_output == "left:\n"
    unit = (tmp_path / "gputide-agent.service").read_text()
    assert '"--yield-after=120s"' in unit
    assert '"--allow-checks"' in unit
    assert host["join_token"] not in unit
    assert index.url in (tmp_path / "gputide-agent.env").read_text()
