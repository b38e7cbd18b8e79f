"""The installed Chromium, and a reader's hands and eyes on the page."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
from playwright.sync_api import expect, sync_playwright

from tests.support import unavailable

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
PATIENCE = 120_000
"""Milliseconds, for a machine that is busy with other tests."""

# The overlay's colour on the screen at the middle of each of the scan's pixels. Only the page's layout is used.
_READ_SCREEN = """async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  const [scan, overlay] = ["scan", "overlay"].map((id) => document.getElementById(id));
  const [at, stage] = [scan, overlay].map((canvas) => canvas.getBoundingClientRect());
  const { data, width, height } = overlay.getContext("2d").getImageData(0, 0, overlay.width, overlay.height);
  const seen = (x, y) => {
    const u = Math.floor((at.left - stage.left + (x + 0.5) * at.width / scan.width) * width / stage.width);
    const v = Math.floor((at.top - stage.top + (y + 0.5) * at.height / scan.height) * height / stage.height);
    if (u < 0 || v < 0 || u >= width || v >= height) return -1;
    const [red, , blue, alpha] = data.subarray(4 * (v * width + u));
    return alpha ? (red > blue ? 1 : 2) : 0;
  };
  const row = (_, y) => Array.from({ length: scan.width }, (_, x) => seen(x, y));
  return JSON.stringify(Array.from({ length: scan.height }, row));
}"""


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("Chromium is not installed")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*QUIET.split(), "--disable-sync"])
        context = browser.new_context(viewport={"width": 1100, "height": 700}, device_scale_factor=1.25, has_touch=True)
        context.set_default_timeout(PATIENCE)
        yield context
        browser.close()


class Reader:
    """Takes positions in the scan's own pixels."""

    def __init__(self, page, url):
        self.page, self.url, self.errors = page, url, []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: "Content Security" in line.text and self.errors.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)

    def open(self, name):
        self.page.click("#to-gallery")
        self.page.fill("#search", name)
        self.page.click(".card")
        self.sees(name)
        self.page.click("#to-gallery")
        self.page.fill("#search", "")
        self.page.click("#to-review")
        self.sees(name)

    def sees(self, name):
        expect(self.page.locator("#name")).to_have_text(name)
        self.settle()

    def settle(self):
        expect(self.page.locator("#stage.busy, #stage.loading")).to_have_count(0)
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def saved(self):
        self.settle()
        expect(self.page.locator("#saving")).to_have_text("Saved")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def on_screen(self, points):
        box = self.page.locator("#scan").bounding_box()
        width, height = self.page.locator("#scan").evaluate("scan => [scan.width, scan.height]")
        return [(box["x"] + x * box["width"] / width, box["y"] + y * box["height"] / height) for x, y in points]

    def drag(self, *points):
        first, *rest = self.on_screen(points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()
        self.settle()

    def polygon(self, *corners):
        self.press("p")
        for corner in self.on_screen(corners):
            self.page.mouse.click(*corner)
        self.press("Enter")

    def shown(self):
        """Each pixel's structure as the screen shows it, or -1 where it is outside the window."""
        self.page.mouse.move(0, 0)
        self.press("v")  # which shows no marks of its own
        return np.array(json.loads(self.page.evaluate(_READ_SCREEN)))
