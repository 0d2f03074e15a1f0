"""Remake the README's picture from the demo's report: `python -m docs.picture [DEMO_FOLDER]`."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from ogfcloud import Study
from ogfcloud.demo.folder import write_demo

PICTURE = Path(__file__).with_name("demo.png")


def photograph(report: Path) -> None:
    """Save the report's summary and its map, with the best patch's figures."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1160, "height": 640})
        page.goto(report.as_uri())
        page.wait_for_selector(".explorer[aria-busy=false]")
        page.locator(".jump").first.click()
        page.get_by_role("button", name="Whole map").click()
        page.evaluate("scrollTo(0, 0)")
        box = page.locator(".explorer").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1160, "height": box["y"] + box["height"] + 10}
        shot = page.screenshot(full_page=True, clip=clip)
    Image.open(io.BytesIO(shot)).save(PICTURE, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        study = write_demo(Path(sys.argv[1] if sys.argv[1:] else scratch))
        photograph(Path(Study.from_file(study).run().report))
