"""The README's pictures, taken of the demo."""

import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from tests.support.browser import chromium, fill, settle, sign_in
from tests.support.demo import demo

FOLDER = Path(__file__).with_name("pictures")


def save(page: Page, name: str) -> None:
    page.screenshot(path=(path := FOLDER / f"{name}.png"), animations="disabled")
    Image.open(path).quantize(dither=Image.Dither.NONE, method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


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
