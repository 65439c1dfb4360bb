"""Markdown, JUnit and the webhook's message, read by parsers other than ours."""

import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from assay import FleetSummary, Unjudged
from assay.cli.tables import show_report
from assay.report.junit import render_junit
from assay.report.markdown import render_markdown
from assay.report.message import new_regressions_message
from assay.report.records import report_of
from tests.report.samples import (
    EARLIER,
    HOSTILE,
    MIXED_HEADLINE,
    MIXED_TOTALS,
    TONIGHT,
    hostile_report,
    mixed_report,
    regression,
    result,
    run_of,
)

CONTROLS = "a\x00\x1b[2J\n# b\u202e\uffff"
SPELLED = r"a\x00\x1b[2J\n# b\u202e\uffff"


def inline_texts(markdown):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    parts = [token.children for token in tokens if token.type == "inline"]
    assert "html_block" not in {token.type for token in tokens}
    assert {child.type for children in parts for child in children} == {"text"}
    return ["".join(child.content for child in children).replace("\u2060", "") for children in parts]


@pytest.mark.parametrize(("text", "shown"), [*zip(HOSTILE, HOSTILE, strict=True), (CONTROLS, SPELLED)])
def test_users_text_stays_text(text, shown, capsys):
    report = hostile_report(text)
    assert inline_texts(render_markdown(report)).count(shown) >= 5
    case = ElementTree.fromstring(render_junit(report)).find(".//testcase")
    assert case.get("name") == shown
    assert case.find("failure").text.endswith(shown)
    assert not {"<", ">", "\x1b"} & set(new_regressions_message(report)["text"])
    show_report(report)
    assert f"damaged: {shown}\n" in capsys.readouterr().out


def test_markdown_starts_no_link_and_mentions_nobody_and_leaves_plain_names_alone():
    markdown = render_markdown(hostile_report(f"{HOSTILE[2]} team/model_int8.onnx"))
    prose = "\n".join(line for line in markdown.splitlines() if not line.startswith("    assay accept"))
    assert [mark for mark in ("https://", "www.e", "@here") if mark in prose] == []
    assert "team/model_int8.onnx" in markdown


def test_forty_models_of_one_upgrade_are_one_row_and_a_long_list_is_cut():
    moved = [regression(f"m{index}", cause="runtime", event="the runtime changed") for index in range(40)]
    broken = [result(f"b{index}", "error", "It crashed.") for index in range(5000)]
    markdown = render_markdown(report_of(run_of(broken, moved)))
    assert markdown.startswith("# Assay: 40 regressions and 5,000 other bad models\n")
    assert markdown.count("40 models, after the runtime changed") == 1
    assert "... and 4,970 more." in markdown
    assert len(markdown) < 5000


def test_junit_fails_exactly_where_the_verdict_does():
    statuses = ["invalid", "error", "fail", "unsupported", "inconclusive", "pass"]
    models = [*(result(status, status) for status in statuses), result("drifted"), result("untold")]
    run = run_of(models, [regression("drifted"), regression("gone", "missing")])
    report = report_of(run, unjudged=(Unjudged(model="untold", message="Private."),), unread_runs=("new",))
    suite = ElementTree.fromstring(render_junit(report)).find("testsuite")
    assert {case.get("name"): case[0].tag for case in suite.iter("testcase")} == {
        "runs/new.json": "error",
        "invalid": "error",
        "error": "error",
        "untold": "error",
        "fail": "failure",
        "drifted": "failure",
        "gone": "failure",
        "unsupported": "skipped",
        "inconclusive": "skipped",
        "pass": "system-out",
    }
    assert [suite.get(key) for key in ("tests", "errors", "failures", "skipped")] == ["10", "4", "3", "2"]


def test_the_message_has_only_what_is_new():
    old = regression("old", since=EARLIER)
    assert new_regressions_message(run_of([result("bad", "fail")], [old])) is None
    message = new_regressions_message(run_of([], [old, regression("fresh")]))
    assert [one.model for one in message["regressions"]] == ["fresh"]
    assert message["text"].splitlines()[:2] == [
        "Assay: 1 new regression in /fleet",
        "• fresh: drift (cause: model). It moved.",
    ]


def test_every_form_counts_each_model_once_and_names_the_same_commands(capsys):
    report = mixed_report()
    show_report(report)
    terminal, markdown = capsys.readouterr().out, render_markdown(report)
    for text in (terminal, markdown):
        assert MIXED_HEADLINE in text
        assert MIXED_TOTALS in text
        assert "broke: worse status" in text or "| broke | worse status |" in text
        assert "20 dB is an error of 10%" in text
        assert re.findall(r"assay accept (\S+) --store /store --run", text) == ["broke", "drifted", "gone"]
    assert re.search(r"missing, regressed +gone", terminal)
    assert markdown.count("| broke |") == 1


@pytest.mark.parametrize("text", [*HOSTILE, CONTROLS, "```\n# x"])
def test_a_command_in_markdown_stays_one_block_of_code(text):
    markdown = render_markdown(report_of(run_of([], [regression(text, "missing")]), store="/store"))
    blocks = [token.content for token in MarkdownIt().parse(markdown) if token.type == "code_block"]
    assert [len(block.splitlines()) for block in blocks] == [1]
    assert blocks[0].endswith(f"--store /store --run {TONIGHT}\n")


def test_another_fleets_model_counts_once_too():
    other = FleetSummary(fleet="ads", run_id=EARLIER, verdict="bad", regressions=1, bad_models=1)
    assert "The fleet ads has 1 regression." in render_markdown(report_of(run_of([]), other_fleets=(other,)))
