"""How quickly the labelling page answers: python benchmarks/label_page.py DATA WORK [--model breast-lesion]

DATA has masks, whose boxes are dragged. Its scans are listed again and again, without masks, to make 5,000 studies.
Times run from the input event to the end of the frame that shows the result, in headless Chromium. Beside each is the
server's CPU time, which a busy machine does not inflate. It needs the test extra, and Linux for /proc.

`--picture FILE` saves a screenshot of the last scan that is outlined.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from sonocad.cohort import Case, read_cohort
from sonocad.cohort.inspection import bounding_box
from sonocad.csv_file import write_csv
from sonocad.images import load_mask, read_header

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"

_WATCH = """([event, done]) => {
  const isDone = new Function(`return ${done}`);
  window.took = new Promise((resolve) => addEventListener(event, ({ timeStamp }) => {
    const check = () => isDone()
      ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)))
      : setTimeout(check, 2);
    setTimeout(check);
  }, { once: true, capture: true }));
}"""
_JUMP = "document.getElementById('cards-scroller').scrollTop = 50000"
_PICTURES = "[...document.querySelectorAll('.card')].every((card) => card.querySelector('img')?.complete)"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(pid: int) -> None:
    """Stand in for the seconds in which a reader looks at the scan."""
    before = -1.0
    while cpu_seconds(pid) - before > 0.015:
        before = cpu_seconds(pid)
        time.sleep(0.25)


@contextmanager
def serving(arguments: Sequence[str], work: Path) -> Iterator[tuple[str, int]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "sonocad", "label", *arguments, f"--port={port}", "--no-browser"]
    with (work / "server.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if server.poll() is not None:
                    sys.exit(f"The server did not start. See {work / 'server.log'}.")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}", server.pid
        finally:
            server.terminate()


def measure(page: Page, pid: int, cases: Sequence[Case], picture: Path | None) -> dict[str, list[tuple[float, float]]]:
    times = defaultdict(list)

    def timed(name: str, event: str, done: str, act: Callable[[], object]) -> None:
        if not page.is_visible("#gallery"):  # There a model scores all studies, so the server is never idle.
            wait_until_idle(pid)
        page.evaluate(_WATCH, [event, done])
        before = cpu_seconds(pid)
        act()
        times[name].append((page.evaluate("window.took") / 1000, cpu_seconds(pid) - before))

    answered = "!document.querySelector('#stage.busy')"
    for number, case in enumerate(cases, 1):
        rows, columns = shape = read_header(case.image).shape
        x0, y0, x1, y1 = bounding_box(load_mask(case.masks, shape)) or (0, 0, columns, rows)
        at = page.locator("#scan").bounding_box()
        assert at
        left, right = (at["x"] + x * at["width"] / columns for x in (x0, x1))
        top, bottom = (at["y"] + y * at["height"] / rows for y in (y0, y1))
        page.mouse.move(left, top)
        page.mouse.down()
        page.mouse.move(right, bottom)
        timed("Box to mask", "pointerup", answered, page.mouse.up)
        page.keyboard.press("1")
        if picture and number == len(cases):
            wait_until_idle(pid)
            page.screenshot(path=picture)
        timed("Click to mask", "pointerup", answered, partial(page.mouse.click, right - 3, (top + bottom) / 2))
        shown = f"document.getElementById('place').textContent.startsWith('{number + 1} ')"
        timed("Next scan", "keydown", shown, partial(page.keyboard.press, "Enter"))
    cards = "document.querySelector('.card')"
    timed("Gallery: open", "keydown", cards, partial(page.keyboard.press, "g"))
    timed("Gallery: sort by name", "input", cards, partial(page.select_option, "#order", "name"))
    timed("Gallery: filter by text", "input", cards, partial(page.fill, "#search", "1"))
    if page.locator(".card").count() > 20:
        timed("Gallery: jump, with pictures", "scroll", _PICTURES, partial(page.evaluate, _JUMP))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A new folder.")
    parser.add_argument("--model", help="Makes the drafts.")
    parser.add_argument("--studies", type=int, default=5000)
    parser.add_argument("--scans", type=int, default=8, help="How many to outline.")
    parser.add_argument("--picture", type=Path)
    options, for_the_server = parser.parse_known_args()
    cases = read_cohort(options.data.resolve()).cases
    (options.work / "scans").mkdir(parents=True)
    rows = [["image", "spacing_mm"]]
    for number, case in enumerate(islice(cycle(cases), options.studies), 1):
        rows.append([f"scan-{number:04d}{case.image.suffix}", str(case.spacing_mm or "")])
        (options.work / "scans" / rows[-1][0]).symlink_to(case.image)
    write_csv(table := options.work / "scans" / "cases.csv", rows)
    arguments = [*filter(None, [options.model]), f"--studies={table}", "--reader=Reader 1", *for_the_server]
    with serving(arguments, options.work) as (url, pid), sync_playwright() as playwright:
        flags = [*QUIET.split(), "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        # The page's policy forbids the `new Function` that watches it.
        page = browser.new_page(viewport={"width": 1280, "height": 760}, bypass_csp=True)
        page.goto(url)
        page.wait_for_selector("#scan", timeout=120_000)
        times = measure(page, pid, cases[: options.scans], options.picture)
        browser.close()
    print(f"{options.studies} studies; load average {os.getloadavg()[0]:.1f}")
    for name, pairs in times.items():
        wall, cpu = zip(*pairs, strict=True)
        print(f"{name:30} median {median(wall):.3f} s, most {max(wall):.3f} s; server CPU {median(cpu):.3f} s")


if __name__ == "__main__":
    main()
