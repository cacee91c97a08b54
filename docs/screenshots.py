"""Take the README's pictures of the demo. `make screenshots` runs this."""

import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from tests.support.browser import chromium, fill, settle, sign_in
from tests.support.demo import demo

FOLDER = Path(__file__).with_name("pictures")


def save(page: Page, name: str) -> None:
    """Save a screenshot, with its colours reduced to a palette so that the file is small."""
    path = FOLDER / f"{name}.png"
    page.screenshot(path=path, animations="disabled")
    picture = Image.open(path).quantize(dither=Image.Dither.NONE, method=Image.Quantize.MAXCOVERAGE)
    picture.save(path, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, demo(Path(folder)) as site, chromium() as browser:
        page = sign_in(browser.visitor(site.url, locale="en-GB"), "demo", site.password)
        page.goto("/timeline/")
        settle(page)
        save(page, "timeline")
        page.goto("/book/")
        fill(page, {"Command": "python train.py --epochs 20000"})
        expect(page.locator("#quote")).to_contain_text("probably done")
        save(page, "book")
        page.emulate_media(color_scheme="dark")
        page.goto("/dashboard/")
        settle(page)
        save(page, "dashboard")
        page.close()


if __name__ == "__main__":
    main()
