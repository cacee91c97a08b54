"""A real mail server and a real webhook on loopback, which can be taken down and brought back."""

import json
import re
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.servers import free_port
from tests.support.waiting import until


class Mailbox:
    def __init__(self):
        self.port, self.messages, self._server = free_port(), [], None
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        self._server = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60)
        self._server.start()

    def close(self):
        if self._server:
            self._server.stop()
        self._server = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def subjects(self, to):
        return [message["Subject"] for message in self.messages if message["To"] == to]

    def text(self, to, subject):
        """Of the latest such message, once there is one."""
        found = until(lambda: [m for m in self.messages if m["To"] == to and subject in m["Subject"]])
        return found[-1].get_content()

    def link(self, to, subject):
        return re.findall(r"http\S+", self.text(to, subject))[-1]


class Webhook:
    def __init__(self):
        self.posts, self.status = [], 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.posts += [body | {"path": self.path}] if hook.status == 200 else []
                self.send_response(hook.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                hook.status = 200 if hook.status == 307 else hook.status

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
