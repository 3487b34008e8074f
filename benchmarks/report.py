"""Wall and CPU time of `vlaprobe report`, on the demo and on 100,000 episodes, and the page's response.

The large folder repeats 1,944 played episodes under new indices. Timing the page needs Chromium and the
`test` extra.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.compute as pc

import vlaprobe as vp
from vlaprobe.results.storage import parquet

POLICIES = ["keyword", "nb-joint", "nb-factored"]
CYCLE, REPEATS = 216, 52  # every split's instructions come round after 216 episodes
CLICK_AND_PAINT = """async (button) => {
    const start = performance.now();
    button.click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""


def time_report(name: str, folder: Path, format: str, **environment: str) -> None:
    command = [sys.executable, "-m", "vlaprobe", "report", str(folder), "--format", format]
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{name:<44}{after.elapsed - before.elapsed:5.1f} s, {cpu:5.1f} s of CPU")


def large_run(path: Path) -> vp.Run:
    folder = vp.run(POLICIES, out=path, episodes=CYCLE, progress=False).folder
    for part in map(folder.read_part, folder.part_files()):
        column = part.schema.get_field_index("index")
        for repeat in range(1, REPEATS):
            shifted = part.set_column(column, "index", pc.add(part["index"], repeat * CYCLE))
            folder.write(f"episodes/{time.time_ns()}.parquet", parquet.encode(shifted))
    folder.add_plan(dict.fromkeys(folder.plan(), CYCLE * REPEATS))
    return vp.open(path)


def time_page(page: Path, chromium: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        tab = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("#episode")
        print(f"{'opening the page':<44}{time.perf_counter() - start:5.1f} s")
        slowest = max(button.evaluate(CLICK_AND_PAINT) for button in tab.locator(".part, #clear").all())
        print(f"{'the slowest click, until painted':<44}{slowest:5.0f} ms")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        demo = vp.run(POLICIES, out=Path(scratch, "demo"), progress=False).path
        cache = str(Path(scratch, "kernels"))
        time_report("demo, html, compiling the camera", demo, "html", NUMBA_CACHE_DIR=cache)
        time_report("demo, html", demo, "html", NUMBA_CACHE_DIR=cache)
        large = large_run(Path(scratch, "large"))
        for format in ("table", "html"):
            time_report(f"{len(large.results):,} episodes, {format}", large.path, format)
        if chromium := shutil.which("chromium"):
            time_page(large.path / "report" / "index.html", chromium)
