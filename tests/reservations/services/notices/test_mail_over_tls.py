"""Mail through a real SMTP server that demands TLS and a password."""

import ssl
import subprocess
from contextlib import closing

import pytest
from aiosmtpd.smtp import AuthResult

from reservations.config import environment
from reservations.models import Delivery
from reservations.services.notices import outbox
from tests.support import needs
from tests.support.receivers import Mailbox

pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS")


@pytest.fixture
def certificate(tmp_path):
    """A file with a certificate for 127.0.0.1, and its key."""
    needs.program("openssl")
    path = tmp_path / "mail.pem"
    subject = ["-subj", "/CN=mail", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", tmp_path / "key"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", path], check=True, capture_output=True)
    path.write_text(path.read_text() + (tmp_path / "key").read_text())
    return path


def check_password(server, session, envelope, mechanism, credentials):
    return AuthResult(success=(credentials.login, credentials.password) == (b"lab@example.org", b"p:/w"), handled=False)


@pytest.fixture(params=["smtp+starttls", "smtps"])
def secure_mailbox(request, db, certificate, settings, monkeypatch):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    if request.param == "smtps":
        tls = {"ssl_context": context, "auth_require_tls": False}  # The library counts only STARTTLS as TLS.
    else:
        tls = {"tls_context": context, "require_starttls": True}
    with closing(Mailbox(auth_required=True, authenticator=check_password, **tls)) as mailbox:
        monkeypatch.setenv("GPUTIDE_MAIL_URL", f"{request.param}://lab%40example.org:p%3A%2Fw@127.0.0.1:{mailbox.port}")
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.MAIL_SERVER = environment.mail_server()
        yield mailbox


def send_mail():
    outbox.mail("bo@example.org", "Hello", "Some text")
    outbox.send_due()


def test_mail_reaches_a_server_whose_certificate_is_trusted(secure_mailbox, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    send_mail()
    assert secure_mailbox.subjects("bo@example.org") == ["Hello"]


def test_mail_waits_for_a_server_whose_certificate_is_not_trusted(secure_mailbox):
    send_mail()
    assert secure_mailbox.messages == []
    assert "certificate verify failed" in Delivery.objects.get().problem
