"""Runs every case of the catalog."""

import copy

import pytest

from assay.protocol.bundle import Bundle
from assay.rules.check import check, check_bundle
from assay.rules.registry import all_rules
from tests.rules.catalog import all_cases


def cases(breaking):
    chosen = [case for case in all_cases() if case.breaking == breaking]
    return pytest.mark.parametrize("case", chosen, ids=[f"{case.codes[0]}-{case.name}" for case in chosen])


@pytest.fixture
def report(case, tmp_path_factory):
    built = case.build()
    assert built is not None, "A case returns its request."
    if isinstance(built, bytes):
        path = tmp_path_factory.mktemp("case") / "request.json"
        path.write_bytes(built)
        return check(path, **case.options)
    bundle = built if isinstance(built, Bundle) else Bundle(built)
    before = copy.deepcopy(bundle.request)
    checked = check_bundle(bundle, **case.options)
    assert bundle.request == before, "A check changes nothing that it is given."
    return checked


def listing(report):
    return "\n".join(map(str, report.findings)) or "There is no finding."


@cases(breaking=True)
def test_a_breaking_case_yields_its_code_and_no_cascade(case, report):
    (code,) = case.codes
    own = [finding for finding in report.findings if finding.code == code]
    errors = {finding.code for finding in report.findings if finding.severity == "error"}
    assert {code, *case.also} <= {finding.code for finding in report.findings}, listing(report)
    assert errors <= {code, *case.also}, listing(report)
    assert report.valid == (not errors)
    assert {finding.severity for finding in own} == {case.severity or all_rules()[code].severity}
    assert all(finding.message and finding.repair for finding in own), listing(report)
    assert case.times in (None, len(own)), listing(report)
    placed = [finding for finding in own if case.at in (None, finding.pointer)]
    assert any((case.says or "") in f"{found.message} {found.repair}" for found in placed), listing(report)


@cases(breaking=False)
def test_a_keeping_case_is_valid_and_lacks_its_codes(case, report):
    assert report.valid, listing(report)
    assert not {finding.code for finding in report.findings} & set(case.codes), listing(report)


@pytest.mark.parametrize("code", all_rules())
def test_every_code_has_a_meaning_a_breaking_case_and_a_keeping_case(code):
    assert all_rules()[code].meaning
    assert {case.breaking for case in all_cases() if code in case.codes} == {True, False}


def test_cases_name_only_registered_codes():
    assert {code for case in all_cases() for code in (*case.codes, *case.also)} <= all_rules().keys()
