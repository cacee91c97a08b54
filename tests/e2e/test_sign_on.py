"""Single sign-on, against a real OpenID Connect provider, in a process of its own."""

import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.deployment import Api, Browser, Process, Site, clean_environment
from tests.support.servers import free_port, is_listening

pytestmark = pytest.mark.xdist_group("sign_on")

SIGN_ON_PATH = "/accounts/oidc/sso/login/"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    port = free_port()
    program = Path(sys.executable).with_name("oidc-provider-mock")
    process = Process([program, "--port", str(port)], clean_environment(), tmp_path_factory.mktemp("oidc") / "log")
    process.until(lambda: is_listening(port))
    yield f"http://127.0.0.1:{port}"
    process.kill()


def site_with(provider, folder, **settings):
    return Site(folder, oidc_issuer=provider, oidc_client_id="gputide", oidc_client_secret="secret", **settings)


@pytest.fixture(scope="module")
def site(provider, tmp_path_factory, prepared):
    with site_with(provider, tmp_path_factory.mktemp("site"), prepared=prepared) as site:
        yield site
        site.assert_no_traceback()


@dataclass
class SignOn:
    last_page: str
    api: Api | None  # It is None if nobody was signed in.

    def account(self):
        return self.api.ok("GET", "me/")


def begin_sign_on(browser, process="login"):
    """Press the sign-on button, and return the URL of the provider's consent form."""
    return browser.submit("/accounts/login/", SIGN_ON_PATH, process=process).url


def sign_on(site, provider, subject, browser=None, process="login", **claims):
    """Give the provider a user with these claims, and sign on as that user."""
    httpx.put(f"{provider}/users/{subject}", json=claims).raise_for_status()
    browser = browser or Browser(site)
    page = browser.post(begin_sign_on(browser, process), data={"sub": subject})
    if page.url.path == "/accounts/login/":
        return SignOn(last_page=page.text, api=None)
    return SignOn(last_page=page.text, api=Api(site.url, browser.make_token()))


def invite(site, email):
    """Return the invitation's link."""
    return site.root.ok("POST", "invitations/", {"email": email})["url"]


def test_a_person_is_known_by_issuer_and_subject_and_never_by_an_address(provider, tmp_path, prepared):
    with site_with(provider, tmp_path, prepared=prepared, oidc_signup="anyone") as site:
        first = sign_on(site, provider, "1", email="ada@example.org", email_verified=True)
        site.root.ok("PATCH", "quotas/users/ada/", {"gpus": 7})
        again = sign_on(site, provider, "1", email="Ada.Lovelace@example.org", email_verified=True)
        assert first.account()["username"] == "ada"
        assert again.account()["username"] == "ada"
        assert again.api.results("me/quotas/")[0]["quota"]["gpus"] == 7

        unverified = sign_on(site, provider, "2", email="ada@example.org", email_verified=False)
        verified = sign_on(site, provider, "3", email="ada@example.org", email_verified=True)
        assert unverified.account()["username"] == "ada2"
        assert unverified.account()["email"] == ""
        assert verified.account()["username"] == "ada3"
        assert verified.account()["email"] == "ada@example.org"

        site.root.ok("PATCH", "users/bo/", {"is_active": False})
        for is_verified in (True, False):
            leaver = sign_on(site, provider, "new subject", email="BO@example.org", email_verified=is_verified)
            assert "is closed" in leaver.last_page
            assert leaver.api is None

        other_issuer = provider.replace("127.0.0.1", "localhost")
        site.server.env["GPUTIDE_OIDC_ISSUER"] = other_issuer
        site.server.restart()
        site.await_server()
        same_subject = sign_on(site, other_issuer, "1", email="ada@example.org")
        assert same_subject.account()["username"] == "ada4"


def test_a_newcomer_needs_an_invitations_link_or_its_verified_address(site, provider):
    invite(site, "cy@example.org")
    unverified = sign_on(site, provider, "cy", email="cy@example.org", email_verified=False)
    assert "need an invitation" in unverified.last_page
    assert unverified.api is None
    verified = sign_on(site, provider, "cy", email="CY@example.org", email_verified=True)
    assert verified.api is not None

    browser = Browser(site)
    browser.get(invite(site, "di@example.org"))
    account = sign_on(site, provider, "di", browser, preferred_username="<d i>").account()
    assert account["username"] == "di"
    assert account["email"] == "di@example.org"
    assert site.root.results("invitations/") == []

    site.root.ok("PATCH", "users/di/", {"is_active": False})
    browser = Browser(site)
    page = browser.post(begin_sign_on(browser), data={"sub": "di"})
    assert page.url.path == "/accounts/inactive/"


def test_someone_with_a_password_connects_their_sign_on(site, provider):
    browser = Browser(site)
    subject = secrets.token_hex(4)
    browser.submit(invite(site, "eve@example.org"), username="eve", password="a long passphrase")
    connected = sign_on(site, provider, subject, browser, process="connect")
    assert "You can now sign in" in connected.last_page
    assert sign_on(site, provider, subject).account()["username"] == "eve"


def test_a_reply_that_was_not_asked_for_and_a_refusal_sign_nobody_in(site):
    browser = Browser(site)
    denied = browser.post(begin_sign_on(browser), data={"action": "deny"})
    unasked = browser.get(f"{SIGN_ON_PATH}callback/?code=x&state=y")
    for page in (denied, unasked):
        assert page.url.path == "/accounts/login/"
        assert "did not work" in page.text


def test_entras_own_claim_confirms_an_address_and_without_it_the_way_in_is_named(site, provider):
    invite(site, "enya@example.org")
    unconfirmed = sign_on(site, provider, "entra-1", email="enya@example.org", xms_edov=False)
    assert unconfirmed.api is None
    assert "Open it by its link" in unconfirmed.last_page
    confirmed = sign_on(site, provider, "entra-1", email="enya@example.org", xms_edov=True)
    assert confirmed.account()["email"] == "enya@example.org"
