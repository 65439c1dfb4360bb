"""`assay check` and `assay rules`."""

import json

import pytest

import assay
from assay.cli import main
from assay.protocol.canonical import canonical_json
from assay.storage.store import Store
from tests.fleets import write
from tests.rules.builders import GRAPH_FILE, bytes_file, document_of, graph_of, graph_request, unknown


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PREFECT_LOGGING_LEVEL", "INFO")
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def saved(folder, request):
    return write(folder / "workload.json", json.dumps(request))


def miscounted():
    request = graph_request()
    request["operators"]["Relu"]["uses"] = 7
    return request


def test_a_finding_has_its_code_place_cause_and_repair(tmp_path, command):
    path = saved(tmp_path, miscounted())
    assert command("check", path)[:2] == (
        1,
        f"{path}: error OPERATORS.COUNT_MISMATCH at /operators/Relu/uses\n"
        '    "Relu" states 7 uses; the graphs have 1.\n'
        "    repair: Write 1.\n"
        f"{path}: not valid, 1 error\n",
    )


def test_fix_says_what_it_changed_and_waits_for_every_path_to_exist(tmp_path, command):
    path = saved(tmp_path, miscounted())
    assert command("check", "--fix", path, tmp_path / "absent")[0] == 2
    code, out, _ = command("check", "--fix", path)
    assert code == 0
    assert "fixed OPERATORS.COUNT_MISMATCH at /operators/Relu/uses\n    7 -> 1\n" in out


def test_a_valid_request_shows_its_targets(tmp_path, command):
    path = saved(tmp_path, graph_request() | {"knowledge": {"origin": unknown("/functions/main")}})
    out = command("check", path)[1]
    assert "target run, in the function main\n    inputs: x float[2,4]\n    weights: w float[4,4]\n" in out
    assert "blocked by: unknown origin" in out
    (target,) = json.loads(command("check", "--json", path)[1])["targets"]
    assert target["boundary"]["outputs"] == [{"name": "y", "type": "float[2,4]"}]


def test_the_elaborated_request_is_a_request_with_the_same_digests(tmp_path, command):
    note = "Größe \x9b2J \x7f \U0001f600"
    path = saved(tmp_path / "short", graph_request() | {"note": note})
    code, out, err = command("check", "--elaborated", path)
    assert (code, out.isascii(), "\x7f" in out, ": valid" in err) == (0, True, False, True)
    elaborated = json.loads(out)
    assert (elaborated["note"], elaborated["functions"]["main"]["inputs"]["x"]["private"]) == (note, True)
    assert assay.check(saved(tmp_path / "long", elaborated)) == assay.check(path)
    assert json.loads(command("check", "--elaborated", "--json", path)[1])["elaborated"] == elaborated


def test_a_faulty_structure_is_not_elaborated(tmp_path, command):
    path = saved(tmp_path, graph_request() | {"functions": 3})
    assert command("check", "--elaborated", path)[:2] == (1, "")
    with pytest.raises(assay.InvalidModelError, match="/functions"):
        assay.elaborate(path)


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_stored_graph_is_found_by_digest_and_checked(tmp_path, command, request, kind):
    location = tmp_path / "store" if kind == "folder" else request.getfixturevalue("bucket")
    store, workload = Store.open(location), graph_request()
    graph_of(workload)["nodes"][1]["inputs"] = ["ghost"]
    data = canonical_json(document_of(workload))
    workload["files"][GRAPH_FILE] = bytes_file(data, format="json", location={"kind": "stored"})
    path = saved(tmp_path / "fleet", workload)

    assert command("check", path)[0] == 0
    assert "SCHEMA.FILE_MISSING" in command("check", path, "--store", location)[1]
    store.put_blob(data)
    assert "GRAPH.VALUE_NOT_FOUND" in command("check", path, "--store", location)[1]
    assert "GRAPH.VALUE_NOT_FOUND" in assay.nightly(tmp_path / "fleet", location).models[0].message
    config = write(tmp_path / "assay.toml", "allow_stored = false")
    assert "FILES.LOCATION_UNSUPPORTED" in command("check", path, "--config", config)[1]


@pytest.mark.parametrize("typed", ["GRAPH.CYCLE", "graph.cycle", "cycle"])
def test_a_rule_is_explained(command, typed):
    code, out, _ = command("rules", typed)
    assert (code, out.splitlines()[0]) == (0, "GRAPH.CYCLE (error)")


def test_a_family_is_listed_and_a_mistyped_code_gets_a_suggestion(command):
    listed = json.loads(command("rules", "LINKS.*", "--json")[1])["rules"]
    assert [rule["code"].partition(".")[0] for rule in listed] == ["LINKS"] * 4
    code, _, err = command("rules", "GRAPH.CYLCE")
    assert (code, "Did you mean 'GRAPH.CYCLE'?" in err) == (2, True)
