"""The parser. tests/rules/cases/reading_json.py has a case for each of its codes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay.protocol import strict_json
from assay.protocol.findings import DocumentError
from assay.protocol.json_text import is_deeper_than
from assay.protocol.strict_json import parse_json

TEXT = st.text('a[]{}"\\\u00e9\U0001f600')
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


def faults(data):
    with pytest.raises(DocumentError) as refusal:
        parse_json(data)
    return [(finding.code, finding.pointer) for finding in refusal.value.findings]


@given(VALUES, st.booleans())
def test_sound_json_reads_back_as_it_was_written(value, ascii_only):
    assert parse_json(json.dumps(value, ensure_ascii=ascii_only).encode()) == value


@given(VALUES, st.integers(0, 5))
def test_depth_is_told_from_the_text(value, limit):
    assert is_deeper_than(json.dumps(value).encode(), limit) == (depth(value) > limit)


def test_every_fault_is_reported_with_its_pointer():
    assert faults(b'{"a/b": [NaN, 1e999], "c~": "\\ud800", "d": {"e": 1, "e": 2}}') == [
        ("JSON.NUMBER_INVALID", "/a~1b/0"),
        ("JSON.NUMBER_INVALID", "/a~1b/1"),
        ("JSON.STRING_INVALID", "/c~0"),
        ("JSON.DUPLICATE_KEY", "/d/e"),
    ]


def test_the_size_limit_is_inclusive(monkeypatch):
    monkeypatch.setattr(strict_json, "MAX_DOCUMENT_BYTES", 4)
    assert parse_json(b"1234") == 1234
    assert faults(b"12345") == [("JSON.TOO_LARGE", "")]


def test_a_syntax_fault_does_not_repeat_the_text():
    with pytest.raises(DocumentError, match="line 2, column 1") as refusal:
        parse_json(b'{"a":\nhunter2}')
    assert "hunter2" not in str(refusal.value)
