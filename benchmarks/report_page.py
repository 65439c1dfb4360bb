"""Measure, in Chromium, how long a reader waits for the page of 10,000 models with 36 runs of history.

    python benchmarks/report_page.py

The results are made up, as in `report_history.py`. Each time lasts until the next frame is drawn, and is
given with the CPU time of the page's thread, which other work on the machine does not lengthen.
It needs `make chromium`.
"""

import importlib
import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from report_history import build_store

import assay

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
MODELS, RUNS, REPEATS = 10_000, 36, 7
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu", "--no-proxy-server"]
DRAWN = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
TYPE = "search.value = '{}'; search.dispatchEvent(new Event('input'))"
ACTIONS = {
    "type a first letter": TYPE.format("n"),
    "type a name": TYPE.format("net-99"),
    "clear the search": TYPE.format(""),
    "choose a group": "document.querySelector('#filters [data-status=pass]').click()",
    "sort by name": "document.querySelector('thead [data-column=model] button').click()",
    "open a model": "document.querySelector('#table tbody a').click()",
}


def waits_for(browser: Browser, path: Path) -> dict[str, tuple[float, float]]:
    """Milliseconds on the clock, and of CPU time."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(float(one["value"]) for one in metrics if one["name"] == "ThreadTime")

    page.goto(path.as_uri())
    waits = {"open the page": (page.evaluate(f"async () => {{ {DRAWN}; return performance.now(); }}"), cpu())}
    if page.locator("#count").inner_text() != f"{MODELS:,} models":
        raise SystemExit("The page does not list every model.")
    for name, action in ACTIONS.items():
        timed = f"const start = performance.now(); {action}; {DRAWN}; return performance.now() - start;"
        before = cpu()
        waits[name] = page.evaluate(f"async () => {{ {timed} }}"), cpu() - before
    page.close()
    return waits


def main() -> None:
    sys.path.append(str(SCRIPTS))
    find_chromium = importlib.import_module("install_chromium").find_chromium
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=OFFLINE)
        store, path = Path(scratch, "store"), Path(scratch, "report.html")
        build_store(store, runs=RUNS, models=MODELS)
        assay.make_report(store, html=path)
        trials = [waits_for(browser, path) for _ in range(REPEATS)]
        print(
            f"{MODELS:,} models, {RUNS} runs: {path.stat().st_size / 1e6:.1f} MB, Chromium {browser.version}"
        )
        for name in trials[0]:
            wall, cpu = map(statistics.median, zip(*(trial[name] for trial in trials), strict=True))
            print(f"{name:20} {wall:5.0f} ms, {cpu:4.0f} ms of CPU")


if __name__ == "__main__":
    main()
