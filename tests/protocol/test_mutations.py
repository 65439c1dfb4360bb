"""No damage to a request makes the checker raise."""

import json
import random

import pytest

from assay.protocol.bundle import Bundle
from assay.protocol.model.request import Request
from assay.rules.check import check, check_bundle
from assay.rules.registry import all_rules
from tests.protocol.mutations import mutants, seeds
from tests.rules.builders import as_text, steps_request


def assert_well_formed(report):
    assert report.valid == all(finding.severity == "warning" for finding in report.findings)
    assert report.revision_digest or not report.valid
    for finding in report.findings:
        assert finding.code in all_rules()
        assert finding.message
        assert finding.repair
        assert str(finding).encode()


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_request_gets_a_report(seed):
    verdicts = set()
    for mutant in mutants(seed, count=250, most_changes=3):
        try:
            report = check_bundle(mutant)
        except Exception as cause:
            cause.add_note(json.dumps(mutant.request))
            raise
        assert_well_formed(report)
        verdicts.add(report.valid)
    assert verdicts == {True, False}


@pytest.mark.parametrize("section", Request.__struct_fields__)
def test_a_section_of_the_wrong_type_is_the_only_error(section):
    for seed in random.Random(section).sample(seeds(), 8):
        report = check_bundle(Bundle(seed.request | {section: 7}, seed.objects))
        errors = [(found.code, found.pointer) for found in report.findings if found.severity == "error"]
        assert errors == [("SCHEMA.TYPE_INVALID", f"/{section}")]


def test_damaged_bytes_get_a_report(tmp_path):
    chance, text, path = random.Random(0), as_text(steps_request()), tmp_path / "request.json"
    for _ in range(300):
        start = chance.randrange(len(text))
        patch = chance.choice([b"", b'"', b"\\", b"\\ud800", b"[", b"}", b",", b"1e999", chance.randbytes(3)])
        path.write_bytes(text[:start] + patch + text[start + chance.choice([0, 1, 5, len(text)]) :])
        assert_well_formed(check(path))
