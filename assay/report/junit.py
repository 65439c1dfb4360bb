"""A report as JUnit XML: a test case for each model, which fails where the report's verdict does."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from assay.fidelity.results import ModelResult, Regression, Status
from assay.report import wording
from assay.report.records import Report
from assay.text import one_line

_OUTCOMES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(report: Report) -> str:
    cases = list(_cases(report))
    counts = {key: sum(case.find(tag) is not None for case in cases) for key, tag in _OUTCOMES.items()}
    seconds = (report.finished_at - report.started_at).total_seconds()
    totals = {"tests": len(cases), **counts, "time": f"{seconds:.3f}"}
    root = _element("testsuites", name="assay", **totals)
    suite = _element("testsuite", name="assay", timestamp=f"{report.started_at:%Y-%m-%dT%H:%M:%S}", **totals)
    root.append(suite)
    SubElement(suite, "properties").extend(
        _element("property", name=name, value=value)
        for name in ("run_id", "source", "fleet", "runtime_version", "device", "verdict", "against")
        if (value := getattr(report, name))
    )
    suite.extend(cases)
    if notes := [*wording.caveats(report), *report.damaged, *report.warnings]:
        suite.append(_element("system-err", *notes))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _cases(report: Report) -> Iterator[Element]:
    for run_id in report.unread_runs:
        case = _element("testcase", classname="assay.store", name=f"runs/{run_id}.json")
        case.append(_element("error", *report.damaged, type="damaged", message=wording.headline(report)))
        yield case
    for other in report.other_fleets if report.whole_store else ():
        case = _element("testcase", classname="assay.fleets", name=other.fleet)
        if other.verdict != "good":
            tag = "failure" if other.verdict == "bad" else "error"
            case.append(_element(tag, type=other.verdict, message=wording.fleet_line(other)))
        yield case
    results = {result.model: result for result in report.models}
    regressions = {regression.model: regression for regression in report.regressions}
    accepted = {one.regression.model: wording.signature(one) for one in report.accepted}
    unjudged = {note.model: note.message for note in report.unjudged}
    already_bad = report.already_bad
    for model in dict.fromkeys([*regressions, *results, *accepted, *already_bad]):
        result = results.get(model)
        seconds = result and result.latency_seconds
        case = _element("testcase", classname="assay.models", name=model, time=f"{seconds or 0:.6f}")
        outcome = _outcome(result, regressions.get(model), unjudged.get(model))
        if before := already_bad.get(model):
            outcome = "skipped", before.status, f"{wording.ALREADY_BAD}. {before.message}"
        if outcome:
            tag, kind, message = outcome
            case.append(_element(tag, message, type=kind, message=message))
        passed = wording.why(result) if result and not outcome else None
        if notes := list(filter(None, [passed, accepted.get(model), *(result.warnings if result else ())])):
            case.append(_element("system-out", *notes))
        yield case


def _outcome(
    result: ModelResult | None, regression: Regression | None, unjudged: str | None
) -> tuple[str, str, str] | None:
    """The element's name, its type and its message."""
    tag = "error" if result and result.status in (Status.INVALID, Status.ERROR) else "failure"
    if regression:
        return tag, regression.kind, f"Regression (cause: {regression.cause}). {regression.message}"
    if result and result.status.is_bad:
        return tag, result.status, result.message
    if unjudged:
        return "error", "unjudged", unjudged
    if result and result.status is not Status.PASS:
        return "skipped", result.status, result.message
    return None


def _element(tag: str, *lines: str, **attributes: object) -> Element:
    element = Element(tag, {name: one_line(str(value)) for name, value in attributes.items()})
    element.text = "\n".join(map(one_line, lines)) or None
    return element
