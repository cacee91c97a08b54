"""A real mail server and a real webhook on loopback, which can be taken down and brought back."""

import json
import re
from email import message_from_bytes, policy
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.servers import free_port, start_thread
from tests.support.waiting import until


class Mailbox:
    """An SMTP server that keeps all `messages`. It refuses addresses that begin with `nobody@`.

    Any `options` are for aiosmtpd.
    """

    def __init__(self, **options):
        self._options = options
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.messages = []
        self.start()

    def start(self):
        self._server = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **self._options)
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
        """Wait for a message to that address whose subject contains `subject`. Return the latest one's text."""

        def matching_messages():
            return [message for message in self.messages if message["To"] == to and subject in message["Subject"]]

        return until(matching_messages)[-1].get_content()

    def link(self, to, subject):
        """Return the last link in the message that `text` returns."""
        return re.findall(r"http\S+", self.text(to, subject))[-1]


class Webhook:
    """An HTTP server that answers with `status`, and keeps the `posts` that it accepts. It redirects only once."""

    def __init__(self):
        self.posts = []
        self.status = HTTPStatus.OK
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.status
                if status == HTTPStatus.OK:
                    hook.posts.append(body | {"path": self.path})
                elif status == HTTPStatus.TEMPORARY_REDIRECT:
                    hook.status = HTTPStatus.OK
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}"
        start_thread(self._server.serve_forever)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
