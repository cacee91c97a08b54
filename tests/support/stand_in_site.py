"""An HTTPS proxy on loopback that answers for every site itself, from a folder. Nothing leaves the machine."""

import ssl
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import trustme

from tests.support.servers import start_thread


class StandInForAnySite:
    """A client must trust `authority_file`. `asked_hosts` has the sites that clients have asked for."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.asked_hosts = set()
        self.authority_file = folder / "authority.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority_file)
        asked_hosts = self.asked_hosts

        class Handler(SimpleHTTPRequestHandler):
            def do_CONNECT(self):
                host = self.path.partition(":")[0]
                asked_hosts.add(host)
                self.send_response(200)
                self.end_headers()
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                authority.issue_cert(host).configure_cert(context)
                with suppress(OSError), context.wrap_socket(self.connection, server_side=True) as connection:
                    Handler(connection, self.client_address, self.server, directory=folder)
                    connection.unwrap()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        start_thread(self._server.serve_forever)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
