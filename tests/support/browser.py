"""Driving a real Chromium, and checking the pages that it shows."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support import needs

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 375, "height": 740}
PASSWORD = "a long passphrase"

_TIMEOUT_MILLISECONDS = 60_000
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    # Without this, a machine with no GPU emulates one to draw each frame.
    "--disable-gpu",
]
_LOST_CONNECTION = re.compile("net::ERR_|^htmx:(sendError|afterRequest)")

_NOT_A_PAGE = re.compile(r"^/(admin|api)/|/(log|outputs)[/.]")
_ID_IN_PATH = re.compile(r"(?<=/)(\d+|[a-z0-9]{10})(?=/)")
# One of these in the query makes an address a different kind of page.
_PAGE_CHANGING_PARAMETERS = {"template", "hold", "again"}

_WAIT_FOR_DRAWING = "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"
# The full report is large and slow to send, so it is cut down inside the browser.
_RUN_AXE = """
axe.run({resultTypes: ["violations"]}).then((report) => report.violations.map(
    (violation) => ({rule: violation.id, impact: violation.impact, html: violation.nodes[0].html})
))
"""


class Chromium:
    """A browser that collects `problems`: errors in scripts, breaches of a page's policy, requests to other origins."""

    def __init__(self, browser):
        self._browser = browser
        self.problems = []

    def visitor(self, url, **options):
        """Return a page with cookies of its own, for the site at `url`."""

        def check_message(message):
            if message.type == "error":
                self.problems.append(message.text)

        def check_request(request):
            if not request.url.startswith((f"{url}/", "data:", "blob:")):
                self.problems.append(request.url)

        options = {"base_url": url, "timezone_id": "Europe/Berlin", "viewport": DESKTOP} | options
        page = self._browser.new_page(**options)
        page.set_default_timeout(_TIMEOUT_MILLISECONDS)
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("console", check_message)
        page.on("request", check_request)
        return page

    def stranger(self):
        """Open a page for a program that is not gputide, whose mistakes are not this project's."""
        return self._browser.new_page()

    def excuse_lost_connections(self):
        """Forget the errors that come from a test cutting the connection on purpose."""
        self.problems = [problem for problem in self.problems if not _LOST_CONNECTION.search(str(problem))]


@contextmanager
def chromium():
    """Run a `Chromium`, and fail at the end if it has seen a problem."""
    program = needs.program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        watched_browser = Chromium(browser)
        yield watched_browser
        assert watched_browser.problems == [], watched_browser.problems


# What a person does


def follow(page, link_name):
    page.get_by_role("link", name=link_name).first.click()


def press(page, button_name):
    page.get_by_role("button", name=button_name, exact=True).first.click()


def fill(page, texts_by_label, inside="main"):
    for label, text in texts_by_label.items():
        page.locator(inside).get_by_label(label, exact=True).fill(text)


def sign_in(page, username, password=PASSWORD):
    page.goto("/accounts/login/")
    fill(page, {"Username": username, "Password": password})
    press(page, "Sign in")
    page.wait_for_url("/")
    return page


def set_password(page, password_link):
    """Set PASSWORD through a link that an admin has made. This also signs in."""
    page.goto(password_link)
    fields = page.locator("[type=password]").all()
    for field in fields:
        field.fill(PASSWORD)
    fields[-1].press("Enter")
    page.wait_for_url("/")
    return page


def centre(locator):
    """Scroll to an element, and return the coordinates of its centre."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def download(page, click):
    """Call `click`, and return the path of the file that this downloads."""
    with page.expect_download() as event:
        click()
    return event.value.path()


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=8)
    page.mouse.up()


# Checks


def assert_accessible(page):
    """Check that axe-core finds nothing serious, and that the page does not scroll sideways.

    The page is checked twice: in the dark theme on a phone, and in the light theme on a desktop.
    """
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    for size, theme in ((PHONE, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        expect(page.locator("html")).to_have_attribute("data-bs-theme", theme)
        page.evaluate(_WAIT_FOR_DRAWING)
        violations = page.evaluate(_RUN_AXE)
        serious_violations = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
        assert serious_violations == [], f"{page.url} in the {theme} theme: {serious_violations}"
        is_too_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
        assert not is_too_wide, f"{page.url} is wider than {size['width']} pixels"


def settle(page):
    """Wait until the parts that a page fetches for itself are drawn."""
    expect(page.locator(".htmx-request:not(#live), #quote:empty, #timeline:not(:has(.ec-row-head))")).to_have_count(0)
    if page.locator("#charts").count():
        expect(page.locator("#charts canvas, #charts [data-when-empty]:visible").first).to_be_visible()


def visit_each_kind_of_page(page):
    """Follow links from the home page to one page of each kind. Yield each kind while its page is open."""
    queue = ["/"]
    known_kinds = {"/"}
    while queue:
        url = queue.pop(0)
        page.goto(url)
        settle(page)
        links = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
        yield _kind_of_page(urlsplit(url))
        for address in map(urlsplit, links):
            kind = _kind_of_page(address)
            if kind not in known_kinds and not _NOT_A_PAGE.search(address.path):
                known_kinds.add(kind)
                queue.append(address._replace(fragment="").geturl())


def _kind_of_page(address):
    path_without_ids = _ID_IN_PATH.sub("*", address.path)
    parameters = _PAGE_CHANGING_PARAMETERS & parse_qs(address.query).keys()
    return path_without_ids + "".join(sorted(parameters))
