import json

import pytest

import assay
from assay.protocol.canonical import canonical_json
from tests.fleets import write
from tests.rules.builders import (
    GRAPH_FILE,
    black_box_request,
    bytes_file,
    document_of,
    graph_request,
    unknown,
)


def with_subjects(*subjects):
    return graph_request() | {
        "note": 'Größe "1e3" ]},',
        "knowledge": {"q": unknown() | {"subjects": subjects}},
    }


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-32", "\n")]
)
@pytest.mark.parametrize("wrap", [lambda request: request, lambda request: {"request": request}])
def test_only_the_faulty_values_change(tmp_path, encoding, newline, wrap):
    def saved(subjects, uses):
        request = with_subjects("SUBJECTS")
        request["operators"]["Relu"]["uses"] = uses
        text = json.dumps(wrap(request), indent="\t", ensure_ascii=False)
        start = text.rindex("[", 0, text.index('"SUBJECTS"'))
        text = text[:start] + subjects + text[text.index("]", start) + 1 :]
        return text.replace("\n", newline).encode(encoding)

    path = write(tmp_path / "request.json", saved('["/source",\n "/name", "/source"]', 7))
    path.chmod(0o640)
    assert assay.fix(path) == (
        assay.Fix(
            "SCHEMA.SET_UNSORTED",
            "/knowledge/q/subjects",
            ["/source", "/name", "/source"],
            ["/name", "/source"],
        ),
        assay.Fix("OPERATORS.COUNT_MISMATCH", "/operators/Relu/uses", 7, 1),
    )
    assert path.read_bytes() == saved('["/name", "/source"]', 1)
    assert path.stat().st_mode & 0o777 == 0o640
    assert assay.check(path).valid
    assert assay.fix(path) == ()


@pytest.mark.parametrize("stated", [True, False])
def test_an_edited_graph_file_gets_its_digest_and_then_its_counts(tmp_path, stated):
    request = graph_request()
    data = canonical_json(document_of(request))
    old = bytes_file(b"{}", format="json") if stated else {"role": "model", "format": "json"}
    request["files"][GRAPH_FILE] = old
    request["operators"]["Relu"]["uses"] = 2
    write(tmp_path / "workload.json", json.dumps(request, indent=2))
    write(tmp_path / "objects" / GRAPH_FILE, data)
    assert [one.pointer.rpartition("/")[2] for one in assay.fix(tmp_path)] == ["size_bytes", "digest", "uses"]
    request["files"][GRAPH_FILE] = bytes_file(data, format="json")
    request["operators"]["Relu"]["uses"] = 1
    assert (tmp_path / "workload.json").read_text() == json.dumps(request, indent=2)
    assert assay.check(tmp_path).valid


@pytest.mark.parametrize(
    ("data", "more"),
    [(b"version https://git-lfs.github.com/spec/v1\n", {}), (b"other", {"location": {"kind": "stored"}})],
)
def test_bytes_that_are_not_the_file_never_get_its_name(tmp_path, data, more):
    request = black_box_request() | {"files": {"log": bytes_file(b"the log", "evidence", **more)}}
    write(tmp_path / "workload.json", json.dumps(request))
    write(tmp_path / "objects/log", data)
    assert assay.fix(tmp_path) == ()
    assert not assay.check(tmp_path).valid


@pytest.mark.parametrize("text", ["", "[]", '{"a": 1, "a": 2}', '{"request": 3}', '{"files": {"a": 1}}'])
def test_a_file_with_no_mechanical_fault_is_left_alone(tmp_path, text):
    path = write(tmp_path / "request.json", text)
    assert assay.fix(path) == ()
    assert path.read_text() == text


def test_a_link_stays_a_link(tmp_path):
    target = write(tmp_path / "real.json", json.dumps(with_subjects("/source", "/name")))
    (tmp_path / "link.json").symlink_to(target)
    assert len(assay.fix(tmp_path / "link.json")) == 1
    assert (tmp_path / "link.json").is_symlink()
    assert assay.check(target).valid


def test_the_digest_of_a_truncated_json_file_is_kept(tmp_path):
    request = black_box_request() | {"files": {"config": bytes_file(b'{"a": 1}', format="json")}}
    write(tmp_path / "workload.json", canonical_json(request))
    write(tmp_path / "objects/config", b'{"a"')
    assert assay.fix(tmp_path) == ()


def test_an_onnx_file_is_sent_to_the_commands_that_take_one(tmp_path):
    with pytest.raises(assay.UsageError, match="assay import"):
        assay.check(write(tmp_path / "model.ONNX", b"\x08\x0a"))
