"""The page, in a real Chromium."""

import msgspec
import pytest
from playwright.sync_api import expect

import assay
from assay.report.page import render_page
from assay.report.records import report_of
from benchmarks.report_history import build_store
from tests.report.samples import HOSTILE, hostile_report, regression, result, run_of

expect.set_options(timeout=60_000)

# The WCAG contrast of each visible text against the nearest background behind it.
LEAST_CONTRAST = """root => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const texts = [...root.querySelectorAll("*")].filter((node) => node.checkVisibility()
    && [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()));
  const ratios = texts.map((node) => light(getComputedStyle(node).color) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture
def visit(chromium):
    """Opens a file. Any error in the page, and any request beyond the file, fails the test."""
    pages, faults = [], []

    def open_page(path, fragment="", **options):
        pages.append(page := chromium.new_page(**options))
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url)
        )
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assay.demo(folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    build_store(folder / "store", runs=2, models=5000)
    assay.make_report(folder / "store", html=folder / "report.html")
    return folder / "report.html"


def written(folder, report):
    (folder / "report.html").write_text(render_page(report, nights=[], rows={}, plots={}), encoding="utf-8")
    return folder / "report.html"


def names(page):
    return page.locator("#table tbody a")


@pytest.mark.parametrize("has_script", [True, False])
def test_it_opens_with_the_verdict_and_the_regressions(demo, visit, has_script):
    page = visit(demo, java_script_enabled=has_script)
    assert page.locator("h1, h2").all_inner_texts() == [
        "2 regressions and 1 bad model",
        "Regressions",
        "Accepted",
        "Models",
    ]
    expect(page.locator(".event").first).to_contain_text("search/encoder/model.onnx")
    expect(page.locator(".event").first).to_be_in_viewport()
    expect(page.locator(".event.settled")).to_contain_text("Accepted by search-team")
    expect(page.get_by_text("need JavaScript")).to_be_visible(visible=not has_script)


def test_a_model_opens_by_keyboard_with_its_errors_and_trends(demo, visit):
    page = visit(demo)
    link = names(page).filter(has_text="model_int8")
    link.press("Enter")
    dialog = page.get_by_role("dialog", name="model_int8.onnx")
    errors = dialog.locator("#errors figure").first
    expect(errors.locator(".bar-mark")).to_have_count(96)
    agreement = dialog.locator("#trends figure", has_text="SQNR")
    dots = agreement.locator("g[data-series=baseline] circle")
    expect(dots).to_have_count(5)
    heights = dots.evaluate_all("dots => dots.map((dot) => dot.cy.baseVal.value)")
    assert heights[0] == heights[2] < heights[3] == heights[4]  # It fell on the fourth night.
    expect(agreement.locator(".readout")).to_contain_text("baseline 12.")
    for _ in range(2):
        agreement.get_by_role("img").press("ArrowLeft")
    expect(agreement.locator(".readout")).to_contain_text("baseline 39.")
    for series in ("latency", "memory"):
        expect(dialog.locator(f"g[data-series={series}] circle")).to_have_count(5)
    assert "NaN" not in dialog.inner_html()
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(link).to_be_focused()
    expect(page).to_have_url(demo.as_uri())
    page.locator("#table tbody tr", has_text="denoiser").locator(".status").click()
    expect(page.get_by_role("dialog")).to_contain_text("FusedFilter")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_both_themes_and_the_button_switches_them(demo, visit, scheme):
    page = visit(demo, color_scheme=scheme)
    brightness = "body => Number(getComputedStyle(body).backgroundColor.match(/\\d+/)[0])"
    assert (page.locator("body").evaluate(brightness) > 128) == (scheme == "light")
    assert page.locator("body").evaluate(LEAST_CONTRAST) >= 4.5
    page.locator("#theme").click()
    assert (page.locator("body").evaluate(brightness) > 128) == (scheme == "dark")
    names(page).first.click()
    assert page.get_by_role("dialog").evaluate(LEAST_CONTRAST) >= 4.5


def test_nothing_spills_over_a_phones_screen(demo, visit, tmp_path):
    spills = "node => node.scrollWidth > node.clientWidth"
    for path in (demo, written(tmp_path, hostile_report("x" * 300))):
        page = visit(path, viewport={"width": 360, "height": 740})
        assert not page.locator("html").evaluate(spills)
        names(page).first.click()
        assert not page.get_by_role("dialog").evaluate(spills)


def test_the_table_filters_and_sorts_all_of_5000_models_and_draws_few(large, visit):
    page = visit(large)
    expect(page.locator(".event")).to_have_count(1)
    expect(page.locator(".event h3")).to_contain_text("200 models, after the runtime went")
    expect(names(page)).to_have_count(100)
    page.get_by_role("button", name="Show 100 more of 4,900").click()
    expect(names(page)).to_have_count(200)
    page.get_by_role("button", name="fail 25").click()
    expect(page.get_by_role("status")).to_have_text("25 of 5,000 models")
    by_name = page.get_by_role("button", name="Model", exact=True)
    by_name.click()
    assert names(page).all_text_contents()[:2] == ["search/net-7/model.onnx", "search/net-207/model.onnx"]
    by_name.click()
    expect(names(page).first).to_have_text("search/net-4807/model.onnx")
    page.get_by_role("button", name="All").click()
    page.get_by_role("button", name="Latency").click()
    page.get_by_role("button", name="Latency").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Latency")
    expect(names(page).first).to_have_text("ads/net-0/model.onnx")
    page.get_by_role("searchbox").fill("NET-4999 vision")
    expect(names(page)).to_have_text(["vision/net-4999/model.onnx"])
    page.get_by_role("searchbox").fill("no such model")
    expect(page.get_by_text("No model matches.")).to_be_visible()


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(visit, tmp_path, text):
    page = visit(written(tmp_path, hostile_report(text)))
    assert page.title() == "Assay: 3 regressions and 1 bad model"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.locator(".source").text_content() == text
    for link in (page.locator(".event h3 a").first, names(page).first):
        assert link.text_content() == text
        link.click()
        expect(page.locator("#detail-title")).to_have_text(text)
        page.get_by_role("button", name="Close").click()
        expect(page).to_have_url((tmp_path / "report.html").as_uri())


def test_an_unread_run_is_never_green(visit, tmp_path):
    page = visit(
        written(tmp_path, report_of(run_of([result("m")]), unread_runs=("x",), damaged=("runs/x.json",)))
    )
    expect(page.locator(".verdict.unknown h1")).to_have_text("The latest run cannot be read")
    expect(page.get_by_text("runs/x.json")).to_be_visible()


def test_a_located_regression_shows_its_node_and_the_error_by_depth(visit, tmp_path):
    errors = [(1, 0, 0), (2, 0.02, 0.02), (3, 0.05, 0), (4, 1000, 0)]
    located = assay.Located(
        **dict.fromkeys(("node", "op_type", "message", "output"), HOSTILE[0]),
        kind="fault",
        against="accepted",
        depth=2,
        added=0.02,
        inherited=0.0,
        aligned=0.5,
        changed_weights=("encoder.weight",),
        points=tuple(assay.ErrorPoint(depth=at, error=error, added=added) for at, error, added in errors),
    )
    run = run_of([result("m")], [msgspec.structs.replace(regression("m"), located=located)])
    (tmp_path / "page.html").write_text(render_page(report_of(run), nights=[], rows={}, plots={}), "utf-8")
    section = visit(tmp_path / "page.html", "#model=m").locator("#located")
    for text in (HOSTILE[0], "encoder.weight", "50% aligned", "Depth 2: 0.02 in all, 0.02 added"):
        expect(section).to_contain_text(text)
    expect(section.locator(".bar-mark")).to_have_count(1)
    heights = [-float(dot.get_attribute("cy")) for dot in section.locator("circle").all()]
    assert len(heights) == 4
    assert heights == sorted(set(heights))
