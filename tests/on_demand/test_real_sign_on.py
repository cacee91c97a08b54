"""Single sign-on with Glewlwyd, an OpenID Connect provider that people run in production."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.deployment import Api, Browser, Process, Site, clean_environment
from tests.support.servers import free_port, is_listening

SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
CONFIGURATION = """
port = {port}
bind_address = "127.0.0.1"
external_url = "http://127.0.0.1:{port}"
login_url = "login.html"
api_prefix = "api"
log_mode = "console"
log_level = "INFO"
cookie_secure = 0
session_key = "GLEWLWYD"
admin_scope = "g_admin"
profile_scope = "g_profile"
hash_algorithm = "SHA512"
user_module_path = "/usr/lib/glewlwyd/user"
client_module_path = "/usr/lib/glewlwyd/client"
user_auth_scheme_module_path = "/usr/lib/glewlwyd/scheme"
plugin_module_path = "/usr/lib/glewlwyd/plugin"
database = {{ type = "sqlite3"; path = "{database}"; }}
"""
CLIENT_SECRET = "a client's secret"
PASSWORD = "a long passphrase"


def signed_in(provider_url, username, password):
    client = httpx.Client(base_url=f"{provider_url}/api/")
    client.post("auth/", json={"username": username, "password": password}).raise_for_status()
    return client


def openssl(*arguments, text=""):
    return subprocess.run(["openssl", *arguments], input=text, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def provider_url(tmp_path):
    program = needs.program("glewlwyd")
    port = free_port()
    database = tmp_path / "glewlwyd.sqlite3"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(SCHEMA.read_text())
    configuration = tmp_path / "glewlwyd.conf"
    configuration.write_text(CONFIGURATION.format(port=port, database=database))
    process = Process([program, f"--config-file={configuration}"], clean_environment(), tmp_path / "glewlwyd.out")
    process.until(lambda: is_listening(port))
    yield f"http://127.0.0.1:{port}"
    process.kill()


@pytest.fixture
def site(provider_url, tmp_path):
    """A site that is registered with the provider, which knows the user ada."""
    issuer = f"{provider_url}/api/oidc"
    admin = signed_in(provider_url, "admin", "password")  # The schema comes with this account.
    key = openssl("genrsa", "2048")
    parameters = {
        "iss": issuer,
        "jwt-type": "rsa",
        "jwt-key-size": "256",
        "key": key,
        "cert": openssl("rsa", "-pubout", text=key),
        "jwks-show": True,
        "access-token-duration": 600,
        "refresh-token-duration": 600,
        "code-duration": 600,
        "auth-type-code-enabled": True,
        "auth-type-token-enabled": False,
        "auth-type-id-token-enabled": True,
        "auth-type-none-enabled": False,
        "auth-type-password-enabled": False,
        "auth-type-client-enabled": False,
        "auth-type-refresh-enabled": True,
        "pkce-allowed": True,
        "pkce-required": True,
        "name-claim": "mandatory",
        "email-claim": "mandatory",
        "subject-type": "public",
        "allowed-scope": ["openid"],
    }
    admin.post("mod/plugin/", json={"module": "oidc", "name": "oidc", "parameters": parameters}).raise_for_status()
    ada = {"username": "ada", "email": "ada@example.org", "password": PASSWORD, "scope": ["openid", "g_profile"]}
    admin.post("user/", json=ada).raise_for_status()

    with Site(tmp_path, oidc_issuer=issuer, oidc_client_id="gputide", oidc_client_secret=CLIENT_SECRET) as site:
        registration = {
            "client_id": "gputide",
            "confidential": True,
            "password": CLIENT_SECRET,
            "redirect_uri": [f"{site.url}/accounts/oidc/sso/login/callback/"],
            "authorization_type": ["code"],
            "token_endpoint_auth_method": ["client_secret_post"],
        }
        admin.post("client/", json=registration).raise_for_status()
        site.root = site.add_user("root", "--admin")
        yield site
        site.assert_no_traceback()


def sign_on(site, provider_url, browser):
    """Sign on as ada, with the calls that the provider's own login page makes. Return the last page."""
    browser.get("/accounts/login/")
    form = {"csrfmiddlewaretoken": browser.cookies["csrftoken"]}
    request_url = browser.post("/accounts/oidc/sso/login/", data=form, follow_redirects=False).headers["Location"]
    ada = signed_in(provider_url, "ada", PASSWORD)
    ada.put("auth/grant/gputide", json={"scope": "openid"}).raise_for_status()
    return browser.get(ada.get(f"{request_url}&g_continue").headers["Location"])


def test_a_person_joins_by_an_invitation_comes_back_and_is_shut_out(site, provider_url):
    assert "You need an invitation" in sign_on(site, provider_url, Browser(site)).text

    browser = Browser(site)
    browser.get(site.root.ok("POST", "invitations/", {"email": "ada@example.org"})["url"])
    assert sign_on(site, provider_url, browser).url.path == "/"

    next_day = Browser(site)
    sign_on(site, provider_url, next_day)
    account = Api(site.url, next_day.make_token()).ok("GET", "me/")
    assert account["username"] == "ada"
    assert account["email"] == "ada@example.org"

    site.root.ok("PATCH", "users/ada/", {"is_active": False})
    assert sign_on(site, provider_url, Browser(site)).url.path == "/accounts/inactive/"
