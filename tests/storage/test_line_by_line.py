import io
import json

import msgspec
import pytest

from assay.storage.line_by_line import document_of, parts_of

AWKWARD = ['a,"models":[\n', "]}", "\u2028,"]


def written(models):
    with document_of({"source": AWKWARD[0]}, b"[]", map(msgspec.json.encode, models)) as path:
        return path.read_bytes()


def read(data):
    head, lines = parts_of(io.BytesIO(data), b"[]")
    document = msgspec.json.decode(head)
    return document | {"models": document["models"] + [*map(msgspec.json.decode, lines)]}


@pytest.mark.parametrize("names", [[], ["one"], AWKWARD])
def test_it_is_plain_json_and_any_layout_reads_the_same(names):
    document = {"source": AWKWARD[0], "models": [{"model": name} for name in names]}
    data = written(document["models"])
    assert json.loads(data) == document
    assert data.count(b"\n") == len(names) + 1
    for form in (
        data,
        json.dumps(document).encode(),
        json.dumps(document, indent=0, separators=",:").encode(),
    ):
        assert read(form) == document


def test_no_cut_reads_as_fewer_models():
    data = written([{"model": name} for name in AWKWARD])
    for size in range(len(data)):
        with pytest.raises(msgspec.DecodeError):
            read(data[:size])
