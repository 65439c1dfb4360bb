"""Which run is reported, with which trends, and what damaged files do to that."""

import json
import math
import shutil

import pytest

import assay
from assay.cli import main
from assay.storage.past_runs import read_nights
from assay.storage.store import Store
from benchmarks.report_history import build_store
from tests.fleets import upload

DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "not-text": lambda data: data.replace(b"model.onnx", b"model\xff.onn").replace(b"PAR1", b"\xff" * 4),
    "other-form": lambda data: b"[]",
}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def clean(store):
    """The ids of three runs with nothing bad in them."""
    return build_store(store, runs=3, models=3)


@pytest.fixture
def command(store, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")

    def report(*arguments):
        code = main(["report", "--store", str(store), *map(str, arguments)])
        return code, *capsys.readouterr()

    return report


def parquet_of(store, run_id):
    return next(store.glob(f"metrics/*/{run_id}.parquet"))


def test_the_json_is_the_manifest_and_more_and_accepting_clears_the_verdict(store, command):
    run_ids = build_store(store, runs=2, models=5)
    code, out, _ = command("--json")
    report = json.loads(out)
    assert report.items() >= json.loads((store / f"runs/{run_ids[1]}.json").read_text()).items()
    assert (code, report["verdict"], report["events"][0]["cause"]) == (1, "bad", "runtime")
    assert command("--run", run_ids[0])[0] == 0
    assay.accept(store, by="search-team", reason="The upgrade is meant.")
    code, out, _ = command()
    assert code == 0
    assert "Accepted by search-team" in out
    assert "The upgrade is meant." in out


def test_every_form_is_written_also_from_s3(store, clean, tmp_path, minio, bucket):
    upload(minio, f"{bucket}/store", store)
    paths = {form: tmp_path / "new" / form for form in ("html", "markdown", "junit")}
    report = assay.make_report(f"{bucket}/store", **paths)
    assert (report.trend_runs, report.damaged) == (tuple(clean), ())
    assert report.written == {form: str(path) for form, path in paths.items()}
    assert [path.read_text()[:5] for path in paths.values()] == ["<!doc", "# Ass", "<?xml"]


def test_trends_are_a_bounded_sample_of_one_sources_earlier_runs(store):
    own = build_store(store, runs=60, models=1)
    other = build_store(store, runs=2, models=1, source="/elsewhere")
    sample = assay.make_report(store, run_id=own[-2]).trend_runs
    assert (len(sample), sample[0], sample[-24:]) == (36, own[0], tuple(own[-25:-1]))
    assert set(sample) < set(own)
    assert assay.make_report(store, run_id=other[1]).trend_runs == tuple(other)


def test_a_trend_has_each_comparisons_worst_figure(store):
    build_store(store, runs=2, models=4)
    night = read_nights(Store.open(store), assay.load_run(store), [], [])[-1]
    assert 22 <= night.sqnr_db["speech/net-3/model.onnx", "reference"] < 23
    assert night.sqnr_db["speech/net-3/model.onnx", "history"] == -math.inf
    assert night.sqnr_db["ads/net-0/model.onnx", "history"] == math.inf


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_files_are_named_and_the_rest_reports(store, clean, command, tmp_path, damage):
    paths = [store / f"runs/{clean[0]}.json", parquet_of(store, clean[2])]
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
    code, out, _ = command("--html", tmp_path / "page.html")
    assert code == 0
    for text in (out, (tmp_path / "page.html").read_text()):
        assert [text.count(str(path)) for path in paths] == [1, 1]
        assert "ads/net-0/model.onnx" in text


def test_a_spoiled_byte_in_parquet_is_found_or_harmless(store, clean):
    path, opened, run = parquet_of(store, clean[2]), Store.open(store), assay.load_run(store)
    whole, figures, found = path.read_bytes(), read_nights(opened, run, [], [])[-1].sqnr_db, 0
    for offset in range(4, len(whole) // 2, 61):
        path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x10]) + whole[offset + 1 :])
        night = read_nights(opened, run, [], damaged := [])[-1]
        assert damaged or night.sqnr_db == figures
        found += len(damaged)
    assert found


def test_another_runs_parquet_file_or_none_is_named(store, clean):
    shutil.move(parquet_of(store, clean[0]), parquet_of(store, clean[1]))
    first, second = assay.make_report(store).damaged
    assert f"{clean[0]}.parquet is missing" in first
    assert f"{clean[1]}.parquet is damaged" in second


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_earlier_run_never_vouches_for_an_unreadable_one(store, clean, command, tmp_path, damage):
    path = store / f"runs/{clean[2]}.json"
    path.write_bytes(damage(path.read_bytes()))
    code, out, err = command("--json", "--markdown", tmp_path / "summary.md")
    report = json.loads(out)
    assert (code, report["verdict"], report["run_id"], report["unread_runs"]) == (
        2,
        "unknown",
        clean[1],
        clean[2:],
    )
    assert str(path) in err
    assert (tmp_path / "summary.md").read_text().startswith("# Assay: The latest run cannot be read")
    with pytest.raises(assay.StorageError, match=f"{clean[2]}.json is damaged.*such as {clean[1]}"):
        assay.load_run(store)


def test_a_stray_file_among_the_manifests_is_named_and_is_no_run(store, clean):
    (store / "runs/notes.json").write_text("{")
    shutil.copy(store / f"runs/{clean[0]}.json", store / "runs/0-backup.json")
    report = assay.make_report(store)
    assert (report.verdict, report.run_id, assay.load_run(store).run_id) == ("good", clean[2], clean[2])
    assert sorted(line.split()[0].rpartition("/")[2] for line in report.damaged) == [
        "0-backup.json",
        "notes.json",
    ]


def test_a_store_whose_only_manifest_is_damaged_says_so(store, command):
    (run_id,) = build_store(store, runs=1, models=1)
    (store / f"runs/{run_id}.json").write_text("{")
    code, out, err = command()
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert f"{run_id}.json is damaged" in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--run yesterday", "has no run 'yesterday'. Its latest are 2026"),
        ("--against yesterday", "has no run 'yesterday'"),
        ("--html {0}", "a folder stands where a file is needed"),
        ("--html {0}/same --junit {0}/same", "the same path"),
        ("--config {0}/absent.toml", "cannot be read"),
    ],
)
def test_a_mistake_exits_2_with_one_line(clean, command, tmp_path, arguments, words):
    code, _, err = command(*arguments.format(tmp_path).split())
    assert (code, len(err.splitlines())) == (2, 1)
    assert words in err


def test_only_the_flag_asks_for_other_limits(clean, command, tmp_path, monkeypatch):
    (tmp_path / "limits.toml").write_text('[models."*"]\nmax_latency = 1e-9')
    monkeypatch.setenv("ASSAY_CONFIG", str(tmp_path / "limits.toml"))
    assert (command()[0], command("--config", tmp_path / "limits.toml")[0]) == (0, 1)
