"""The page, in a real Chromium."""

import os
import re
import subprocess
import sys

import msgspec
import pytest
from playwright.sync_api import expect

import assay
from assay.report.records import report_of
from benchmarks.report_history import build_store
from tests.report.samples import (
    HOSTILE,
    MIXED_HEADLINE,
    MIXED_TOTALS,
    hostile_report,
    mixed_report,
    regression,
    result,
    run_of,
    written,
)

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
INT8 = "#model=vision/classifier/model_int8.onnx"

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


@pytest.fixture(scope="module")
def demo(tmp_path_factory, warm_sandboxes):
    folder = tmp_path_factory.mktemp("demo")
    assay.demo(folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    build_store(folder / "store", runs=2, models=5000)
    assay.make_report(folder / "store", html=folder / "report.html")
    return folder / "report.html"


def names(page):
    return page.locator("#table tbody a")


@pytest.mark.parametrize("has_script", [True, False])
def test_it_opens_with_the_verdict_and_the_regressions(demo, visit, has_script):
    page = visit(demo, java_script_enabled=has_script)
    assert page.locator("h1, h2").all_inner_texts() == [
        "2 regressions and 1 other bad model",
        "Regressions",
        "Other bad models",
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
    expect(errors.locator(".bar-mark")).to_have_count(80)
    agreement = dialog.locator("#trends figure", has_text="SQNR")
    dots = agreement.locator("g[data-series=baseline] circle")
    expect(dots).to_have_count(5)
    heights = dots.evaluate_all("dots => dots.map((dot) => dot.cy.baseVal.value)")
    assert heights[0] == heights[2] < heights[3] == heights[4]  # It fell on the fourth night.
    expect(agreement.locator(".readout")).to_contain_text(re.compile(r"baseline 1\d\."))
    for _ in range(2):
        agreement.get_by_role("img").press("ArrowLeft")
    expect(agreement.locator(".readout")).to_contain_text(re.compile(r"baseline 3\d\."))
    for series in ("latency", "memory", "load", "size", "metric"):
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
        page = visit(path, **PHONE)
        assert not page.locator("html").evaluate(spills)
        names(page).first.click()
        assert not page.get_by_role("dialog").evaluate(spills)


def test_the_table_filters_and_sorts_all_of_5000_models_and_draws_few(large, visit):
    page = visit(large)
    events = page.get_by_role("region", name="Regressions").locator("h3")
    expect(events).to_have_text([re.compile("200 models, after the runtime went")])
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
    page.get_by_role("button", name="All 5,000").click()
    page.get_by_role("button", name="Latency").click()
    page.get_by_role("button", name="Latency").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Latency")
    expect(names(page).first).to_have_text("ads/net-0/model.onnx")
    page.get_by_role("searchbox").fill("NET-4999 vision")
    expect(names(page)).to_have_text(["vision/net-4999/model.onnx"])
    page.get_by_role("searchbox").fill("no such model")
    expect(page.get_by_text("No model matches.")).to_be_visible()
    events.click()
    expect(page.get_by_role("status")).to_have_text("200 of 5,000 models")


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(visit, tmp_path, text):
    page = visit(written(tmp_path, hostile_report(text)))
    assert page.title() == "Assay: 3 regressions and 1 other bad model"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.locator(".source").text_content() == text
    for link in (page.locator(".event h3 a.model").first, names(page).first):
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
    section = visit(written(tmp_path, report_of(run)), "#model=m").locator("#located")
    for text in (HOSTILE[0], "encoder.weight", "50% aligned", "Depth 2: 0.02 in all, 0.02 added"):
        expect(section).to_contain_text(text)
    expect(section.locator(".bar-mark")).to_have_count(1)
    heights = [-float(dot.get_attribute("cy")) for dot in section.locator("circle").all()]
    assert len(heights) == 4
    assert heights == sorted(set(heights))


def test_a_command_copied_from_the_page_accepts_that_regression_alone(visit, tmp_path):
    store = tmp_path / "the team's store"
    build_store(store, runs=2, models=30)
    first, second = (one.model for one in assay.make_report(store, html=tmp_path / "page.html").regressions)
    page = visit(tmp_path / "page.html", f"#model={first}", permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator("#commands")).to_contain_text("--from 1.31.0 --to 1.32.0")
    button = page.get_by_role("dialog").get_by_role("button", name="Copy: Accept")
    button.click()
    expect(button).to_have_text("Copied")
    script = 'assay() { "$PYTHON" -m assay "$@"; }; ' + page.evaluate("navigator.clipboard.readText()")
    subprocess.run(["bash", "-c", script], cwd="/", env={**os.environ, "PYTHON": sys.executable}, check=True)
    assert [one.model for one in assay.make_report(store).regressions] == [second]


def test_each_model_counts_once_and_each_number_shows_that_many_rows(visit, tmp_path):
    page = visit(written(tmp_path, mixed_report()))
    assert page.locator("h1").text_content() == MIXED_HEADLINE
    total, *groups = page.locator(".tally li").all_inner_texts()
    assert f"{total}: {', '.join(groups)}" == MIXED_TOTALS
    page.get_by_role("searchbox").fill("a search that the numbers clear")
    shown = {}
    for number in page.locator(".verdict a").all():
        number.dispatch_event("click")
        shown[number.inner_text()] = listed = names(page).all_text_contents()
        assert len(listed) == int(number.inner_text().split()[0])
        assert page.locator("#filters [aria-pressed=true] span").inner_text() == str(len(listed))
    assert sorted(model for group in groups for model in shown[group]) == sorted(shown[total])
    # The checks of one of these passed it, with nothing to compare it with.
    assert shown["3 regressed"] == shown["3 regressions"] == ["broke", "drifted", "gone"]
    assert shown["1 pass with no reference"] == ["unproven"]
    red, green, _ = page.locator("#shares [data-status=regressed]").evaluate(
        r"node => getComputedStyle(node).backgroundColor.match(/\d+/g).map(Number)"
    )
    assert red > 2 * green


def test_the_search_finds_statuses_and_the_chips_follow_it(visit, tmp_path):
    page = visit(written(tmp_path, mixed_report()))
    page.get_by_role("searchbox").fill("regressed")
    expect(names(page)).to_have_text(["broke", "drifted", "gone"])
    page.get_by_role("searchbox").fill("missing")
    expect(names(page)).to_have_text(["gone", "retired"])
    expect(page.locator("#filters button:not(.none)")).to_have_text(["All 2", "regressed 1", "accepted 1"])
    page.goto(page.url.partition("#")[0] + "#model=old/drifted")
    expect(page.get_by_role("alert")).to_contain_text("This report has no such model.")
    page.get_by_role("dialog").get_by_role("link", name="drifted").click()
    expect(page.locator("#finding")).to_contain_text("It moved.")


def test_the_chart_of_runs_agrees_with_the_headline_and_the_words_are_plain(demo, visit):
    page = visit(demo)
    expect(page.locator("#fleet .readout")).to_contain_text("2 regressed, 1 other bad, 1 accepted")
    expect(page.locator(".event").first).to_contain_text("On made-up inputs, the output 'vectors' differs")
    expect(page.locator(".event .tag.bad")).to_have_text(["output drift", "worse status: fail", "fail"])
    expect(page.locator("#browser")).to_contain_text("SQNR is the signal over the error")
    page.get_by_text("How to read this page").click()
    expect(page.get_by_text("signal-to-quantization-noise ratio")).to_be_visible()
    names(page).first.click()
    expect(page.locator("#errors")).to_contain_text("SQNR is the signal over the error")
    assert "made-up:" not in page.locator("body").inner_text()


def test_a_panel_says_since_when_and_how_far_from_its_baseline(demo, visit):
    def moment(night):
        at = assay.load_run(demo.parent / "store", runs[night - 1]).started_at
        year = "" if at.year == assay.load_run(demo.parent / "store").started_at.year else f"{at.year}, "
        return f"{at:%b} {at.day}, {year}{at:%H:%M} UTC"

    runs = sorted(path.stem for path in demo.parent.glob("store/runs/*.json"))
    page = visit(demo, INT8)
    finding = page.locator("#finding")
    expect(finding).to_contain_text(f"Since{moment(4)} (2 runs)")
    baseline = "vision/classifier/model.onnx"
    figures = re.search(
        rf"([\d.]+) to (\S+) dB against its baseline {baseline}, limit (\S+) dB", finding.inner_text()
    )
    before, now = (
        next(one for one in assay.load_run(demo.parent / "store", run).models if "int8" in one.model)
        .baseline.agreements[0]
        .value
        for run in (runs[0], runs[-1])
    )
    assert list(map(float, figures.groups())) == pytest.approx([before, now, before - 3], abs=0.051)
    finding.get_by_role("link", name="model.onnx").click()
    expect(page.locator("#detail-title")).to_have_text(baseline)
    page.locator("#variants").get_by_role("link", name="model_quantized.onnx").click()
    expect(page.locator("#detail-title")).to_have_text("vision/classifier/model_quantized.onnx")
    page.goto(demo.as_uri() + "#model=search/reranker/model.onnx")
    expect(finding).to_contain_text(f"Since{moment(2)}, its first night (4 runs)")


def test_a_panel_shows_the_evidence_the_variants_and_the_data(demo, visit):
    page = visit(demo, INT8)
    made = page.locator("#checks .made")
    expect(made.locator("strong")).to_have_text(
        ["Labelled rows", "Its baseline", "Its accepted outputs", "Itself"]
    )
    expect(made.locator(".status")).to_have_text(["differs", "differs", "differs", "agrees"])
    expect(page.locator("#variants tbody th")).to_have_text(
        ["Amodel.onnx", "Bmodel_quantized.onnx", "Cmodel_int8.onnx"]
    )
    by_size = page.locator("#variants figure", has_text="Accuracy against size")
    a, b, c = (
        by_size.locator(".point", has=page.get_by_text(one, exact=True)).bounding_box() for one in "ABC"
    )
    assert a["x"] > b["x"] > c["x"]
    assert a["y"] < b["y"] < c["y"]
    expect(page.locator("#layers .bar-mark")).to_have_count(4)
    expect(page.locator("#layers tbody tr").first).to_contain_text(
        re.compile(r"layer3at fault.*\+3\d\.\d dB")
    )

    run = assay.load_run(demo.parent / "store")
    (stored,) = next(one.evaluations for one in run.models if "int8" in one.model)
    flipped = [f"{round(600 * stored.metrics[f'flips_to_{end}'])} rows" for end in ("wrong", "right")]
    expect(page.locator(".flips .number")).to_have_text(flipped)
    expect(page.locator(".rows tbody th")).to_have_text([f"Row {one.row}" for one in stored.worst_rows])
    worst = (stored.worst_classes[0], stored.worst_slices[0])
    expect(page.locator(".subsets li:first-child")).to_contain_text(
        [f"{one.column} = {one.value}" for one in worst]
    )

    page.keyboard.press("Escape")
    thin = page.locator("#table tbody tr", has_text="vocoder")
    expect(thin.locator(".meter .good")).to_have_count(0)
    thin.get_by_role("link").click()
    expect(page.locator("#checks")).to_contain_text("This is a thin pass.")


def test_the_panel_closes_only_when_meant_and_leaves_no_dead_step(demo, visit):
    page = visit(demo)
    dialog = page.get_by_role("dialog")
    page.locator("#table tbody .status").first.dblclick(delay=50)
    text = dialog.locator(".callout").first.bounding_box()
    page.mouse.move(text["x"] + 300, text["y"] + 20)
    page.mouse.down()
    page.mouse.move(text["x"] - 100, text["y"] + 20)
    page.mouse.up()
    assert dialog.is_visible()
    page.mouse.click(20, 300)
    expect(dialog).to_be_hidden()
    names(page).filter(has_text="model_int8").click()
    page.locator("#finding a").click()
    page.go_back()
    expect(page.locator("#detail-title")).to_contain_text("model_int8")
    page.locator("#finding a").click()
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(demo.as_uri())
    page.go_back()
    assert page.url == "about:blank"


def test_a_reload_keeps_the_search_the_filter_the_order_and_the_theme(visit, tmp_path):
    page = visit(written(tmp_path, mixed_report()))
    page.locator("#theme").click()
    page.get_by_role("searchbox").fill("r")
    page.get_by_role("button", name="accepted 2").click()
    page.get_by_role("button", name="Model", exact=True).dblclick()
    names(page).first.click()
    page.reload()
    expect(page.locator("#detail-title")).to_have_text("retrained")
    page.keyboard.press("Escape")
    expect(names(page)).to_have_text(["retrained", "retired"])
    expect(page.get_by_role("searchbox")).to_have_value("r")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_more_rows_a_sort_and_a_search_keep_ones_place(visit, tmp_path):
    page = visit(written(tmp_path, report_of(run_of([result(f"m{index}") for index in range(250)]))))
    page.locator("#more").press("Enter")
    expect(names(page).nth(100)).to_be_focused()
    expect(names(page).nth(100)).to_be_in_viewport()
    page.evaluate("scrollBy(0, 1000)")
    heading = page.get_by_role("button", name="Model", exact=True)
    before = heading.bounding_box()
    page.mouse.dblclick(before["x"] + 5, before["y"] + 5)
    expect(names(page).first).to_have_text("m249")
    expect(names(page).first).to_be_in_viewport()
    assert heading.bounding_box()["y"] == pytest.approx(before["y"], abs=2)
    page.get_by_role("link", name="250 models").click()
    before = page.get_by_role("searchbox").bounding_box()
    page.get_by_role("searchbox").fill("m249")
    assert page.get_by_role("searchbox").bounding_box()["y"] == pytest.approx(before["y"], abs=2)


def test_on_a_phone_a_tap_reads_a_chart_and_no_figure_is_cut_off(demo, visit):
    cut_off = """root => [...root.querySelectorAll("td, th, .why, dd, .bars .number, svg text")]
      .filter((node) => node.checkVisibility() && (node.getBoundingClientRect().left < 0
        || node.getBoundingClientRect().right > 360
        || (node instanceof HTMLElement && node.scrollWidth > node.clientWidth + 1)))
      .map((node) => node.textContent)"""
    page = visit(demo, INT8, **PHONE)
    agreement = page.locator("#trends figure", has_text="SQNR")
    agreement.locator(".column").first.tap()
    page.locator("#facts h3").tap()
    assert re.search(r"baseline 3\d\.", agreement.locator(".readout").inner_text())
    assert page.get_by_role("dialog").evaluate(cut_off) == []
    page.get_by_role("button", name="Close").tap()
    assert page.locator("#table").evaluate(cut_off) == []
    expect(page.locator("#table tbody tr", has_text="int8").locator("[data-column=sqnr]")).to_be_visible()


def test_each_layer_stands_beside_its_prediction_and_each_target_has_its_figure(visit, tmp_path):
    figure = assay.Agreement(example="s", inputs="", output="y", metric="sqnr_db", value=41.23)
    target = assay.TargetResult(
        name="edge",
        status=assay.Status.PASS,
        device="npu",
        runtime="OpenVINO",
        precision="bfloat16",
        agreements=(figure,),
    )
    rows = [
        assay.Measurement("each layer", node, "baseline", metric, value)
        for node, error in (("sound", -40.0), (HOSTILE[0], -20.0))
        for metric, value in (("layer_error_db", error), ("layer_predicted_db", -40.0))
    ]
    rows.append(assay.Measurement("layers", HOSTILE[0], "baseline", "layer_excess_db", 20.0, 10.0, False))
    report = report_of(run_of([result("m", "fail", targets=(target,))]))
    page = visit(written(tmp_path, report, rows={"m": rows}), "#model=m")
    expect(page.locator("#layers tbody tr")).to_have_text(
        [f"{HOSTILE[0]}at fault10%1%+20.0 dB", "soundas predicted1%1%0.0 dB"]
    )
    expect(page.locator("#layers .bar-mark")).to_have_count(2)
    sound, faulty = (bar.bounding_box() for bar in page.locator("#layers .bar-mark").all())
    predicted = page.locator("#layers [data-series=predicted] path").bounding_box()
    assert faulty["y"] + 10 < sound["y"] == pytest.approx(predicted["y"], abs=5)
    expect(page.locator("#targets tbody td")).to_have_text(["pass", "OpenVINOnpu", "bfloat16", "41.2 dB"])
    expect(page.locator("#errors")).to_have_count(0)


def test_a_gates_page_parts_what_blocks_from_what_was_bad_and_offers_no_acceptance(visit, tmp_path):
    models = [result("moved", "regressed"), result("added", "fail"), result("old", "fail", cached=True)]
    gate = assay.Gate(
        worse=("moved", "added"),
        already_bad=(
            assay.AlreadyBad(model="old", status="fail", message="It is wrong."),
            assay.AlreadyBad(
                model="gone", status="missing", message="", regression=regression("gone", "missing")
            ),
        ),
        changes=(
            assay.Change(model="added", reason="new"),
            assay.Change(model="moved", reason="model", sqnr_db=12.0, slowdown=2.5),
        ),
        last_runtime_version="1.32.0",
    )
    page = visit(
        written(tmp_path, report_of(run_of(models, [regression("moved")]), gate=gate, store="/store"))
    )
    expect(page.locator(".tally li")).to_have_text(["4 models", "2 worse", "2 already bad"])
    ran = page.get_by_role("region", name="What ran").locator("tbody tr").last.locator("> *")
    expect(ran).to_have_text(["moved", "regressed", "its file changed", "12.0 dB", "2.50 times"])
    expect(page.get_by_role("region", name="Already bad").get_by_role("link")).to_have_text(["old", "gone"])
    page.get_by_role("link", name="2 models worse").click()
    expect(names(page)).to_have_text(["moved", "added"])
    names(page).first.click()
    expect(page.locator("#finding")).to_contain_text("2.50 times the accepted model's")
    assert "assay accept" not in page.content()
