"""Against a real OpenID Connect provider, in a process of its own."""

import secrets
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.deployment import Api, Browser, Process, Site, clean_environment
from tests.support.servers import free_port, is_listening
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("sign_on")

BEGIN = "/accounts/oidc/sso/login/"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    port, program = free_port(), Path(sys.executable).with_name("oidc-provider-mock")
    process = Process([program, "--port", str(port)], clean_environment(), tmp_path_factory.mktemp("oidc") / "log")
    until(lambda: process.is_alive() and is_listening(port))
    yield f"http://127.0.0.1:{port}"
    process.kill()


def site_with(provider, folder, **settings):
    return Site(folder, oidc_issuer=provider, oidc_client_id="gputide", oidc_client_secret="secret", **settings)


@pytest.fixture(scope="module")
def site(provider, tmp_path_factory):
    with site_with(provider, tmp_path_factory.mktemp("site")) as site:
        site.root = site.add_user("root", "--admin")
        yield site
        assert "Traceback" not in site.take_logs()


def sign_on(site, provider, subject, browser=None, process="login", **claims):
    """Return the page that it ends on, and the API as whoever is signed in then."""
    httpx.put(f"{provider}/users/{subject}", json=claims).raise_for_status()
    browser = browser or Browser(site)
    consent = browser.submit("/accounts/login/", BEGIN, process=process)
    page = browser.post(consent.url, data={"sub": subject})
    return page.text, None if page.url.path == "/accounts/login/" else Api(site.url, browser.token())


def invite(site, email):
    return site.root.ok("POST", "invitations/", {"email": email})["url"]


def test_a_person_is_known_by_issuer_and_subject_and_never_by_an_address(provider, tmp_path):
    with site_with(provider, tmp_path, oidc_signup="anyone") as site:
        _, first = sign_on(site, provider, "1", email="ada@example.org", email_verified=True)
        site.add_user("root", "--admin").ok("PATCH", "quotas/users/ada/", {"gpus": 7})
        _, again = sign_on(site, provider, "1", email="Ada.Lovelace@example.org", email_verified=True)
        assert (first.ok("GET", "me/")["username"], again.ok("GET", "me/")["username"]) == ("ada", "ada")
        assert again.ok("GET", "me/quotas/")["results"][0]["quota"]["gpus"] == 7

        _, unverified = sign_on(site, provider, "2", email="ada@example.org", email_verified=False)
        _, verified = sign_on(site, provider, "3", email="ada@example.org", email_verified=True)
        accounts = [api.ok("GET", "me/") for api in (unverified, verified)]
        assert [(me["username"], me["email"]) for me in accounts] == [("ada2", ""), ("ada3", "ada@example.org")]

        site.server.kill()
        site.server.env["GPUTIDE_OIDC_ISSUER"] = other = provider.replace("127.0.0.1", "localhost")
        site.server.start()
        site.await_server()
        assert sign_on(site, other, "1", email="ada@example.org")[1].ok("GET", "me/")["username"] == "ada4"


def test_a_newcomer_needs_an_invitations_link_or_its_verified_address(site, provider):
    invite(site, "cy@example.org")
    page, api = sign_on(site, provider, "cy", email="cy@example.org", email_verified=False)
    assert ("need an invitation" in page, api) == (True, None)
    assert sign_on(site, provider, "cy", email="CY@example.org", email_verified=True)[1]

    (browser := Browser(site)).get(invite(site, "di@example.org"))
    me = sign_on(site, provider, "di", browser, preferred_username="<d i>")[1].ok("GET", "me/")
    assert (me["username"], me["email"], site.root.ok("GET", "invitations/")["results"]) == ("di", "di@example.org", [])

    site.root.ok("PATCH", "users/di/", {"is_active": False})
    browser = Browser(site)
    assert (
        browser.post(browser.submit("/accounts/login/", BEGIN).url, data={"sub": "di"}).url.path
        == "/accounts/inactive/"
    )


def test_someone_with_a_password_connects_their_sign_on(site, provider):
    browser, subject = Browser(site), secrets.token_hex(4)
    browser.submit(invite(site, "eve@example.org"), username="eve", password="a long passphrase")
    assert "You can now sign in" in sign_on(site, provider, subject, browser, "connect")[0]
    assert sign_on(site, provider, subject)[1].ok("GET", "me/")["username"] == "eve"


def test_a_reply_that_was_not_asked_for_and_a_refusal_sign_nobody_in(site):
    browser = Browser(site)
    denied = browser.post(browser.submit("/accounts/login/", BEGIN).url, data={"action": "deny"})
    for page in (denied, browser.get(f"{BEGIN}callback/?code=x&state=y")):
        assert (page.url.path, "did not work" in page.text) == ("/accounts/login/", True)


def test_entras_own_claim_confirms_an_address_and_without_it_the_way_in_is_named(site, provider):
    invite(site, "enya@example.org")
    page, api = sign_on(site, provider, "entra-1", email="enya@example.org", xms_edov=False)
    assert api is None
    assert "Open it by its link" in page
    _, api = sign_on(site, provider, "entra-1", email="enya@example.org", xms_edov=True)
    assert api.ok("GET", "me/")["email"] == "enya@example.org"
