"""Real Chromium, which notes whatever no page may do: fail in a script, break its policy, or ask another origin."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support import needs

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
PASSWORD = "a long passphrase"

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_NOT_PAGES = re.compile(r"^/(admin|api)/|/(log|outputs)[/.]")
_ID = re.compile(r"(?<=/)(\d+|[a-z0-9]{10})(?=/)")
_OF_A_LOST_CONNECTION = re.compile("net::ERR_|^htmx:(sendError|afterRequest)")
_OWN_PAGE_BY = {"template", "hold", "again"}


class Chromium:
    def __init__(self, browser):
        self._browser, self.problems = browser, []

    def visitor(self, url, **options):
        """A page with cookies of its own."""
        options = {"base_url": url, "timezone_id": "Europe/Berlin", "viewport": DESK} | options
        page = self._browser.new_page(**options)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        own = (f"{url}/", "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or self.problems.append(request.url))
        return page

    def excuse_lost_connections(self):
        self.problems[:] = [problem for problem in self.problems if not _OF_A_LOST_CONNECTION.search(str(problem))]


@contextmanager
def chromium():
    program = needs.program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield (watched := Chromium(browser))
        assert watched.problems == [], watched.problems


def link(page, name):
    page.get_by_role("link", name=name).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def fill(page, fields, inside="main"):
    for label, text in fields.items():
        page.locator(inside).get_by_label(label, exact=True).fill(text)


def sign_in(page, username, password=PASSWORD):
    page.goto("/accounts/login/")
    fill(page, {"Username": username, "Password": password})
    press(page, "Sign in")
    page.wait_for_url("/")
    return page


def set_password(page, url):
    """With the link that an admin has made, which signs in."""
    page.goto(url)
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    field.press("Enter")
    page.wait_for_url("/")
    return page


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def download(page, click):
    with page.expect_download() as event:
        click()
    return event.value.path()


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=8)
    page.mouse.up()


def flaws(page):
    """What axe-core finds serious, and whether the page scrolls sideways."""
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    violations = Axe().run(page).response["violations"]
    found = [(v["id"], v["nodes"][0]["html"]) for v in violations if v["impact"] in ("serious", "critical")]
    return found + ["too wide"] * page.evaluate("document.documentElement.scrollWidth > innerWidth")


def is_sound(page):
    """Dark on a phone, and light on a desk."""
    for size, theme in ((PHONE, "dark"), (DESK, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme, reduced_motion="reduce")
        expect(page.locator("html")).to_have_attribute("data-bs-theme", theme)
        assert (found := flaws(page)) == [], (page.url, theme, found)
    return True


def settle(page):
    """Until what a page fetches for itself is drawn."""
    expect(page.locator(".htmx-request:not(#live), #quote:empty, #timeline:not(:has(.ec-row-head))")).to_have_count(0)
    if page.locator("#charts").count():
        expect(page.locator("#charts canvas, #charts [data-when-empty]:visible").first).to_be_visible()


def tour(page):
    """Follow links, to one page of each kind. Yield its kind while it is open."""
    unseen, seen = {"/": "/"}, set()
    while unseen:
        page.goto(unseen.pop(kind := next(iter(unseen))))
        seen.add(kind)
        settle(page)
        addresses = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
        yield kind
        for address in map(urlsplit, addresses):
            kind = _ID.sub("*", address.path) + "".join(sorted(_OWN_PAGE_BY & parse_qs(address.query).keys()))
            if kind not in seen and not _NOT_PAGES.search(address.path):
                unseen.setdefault(kind, address._replace(fragment="").geturl())
