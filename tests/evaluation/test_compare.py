"""`assay compare --data`: its verdicts, what it shows, and what it says of a bad file."""

import json

import numpy as np
import pytest

import assay
from assay.cli import main
from tests.evaluation.tables import LABELS, TRUE, X, classifier, compared, logits, metrics_of, written
from tests.fleets import save
from tests.probes.networks import ENCODER, NO_MASK, network

pytestmark = pytest.mark.usefixtures("in_process")

DATA = {"x": X, "labels": LABELS}
FEW = {"x": X[:40], "labels": LABELS[:40]}


@pytest.mark.parametrize(
    ("errors", "columns", "limit", "status", "words"),
    [
        ((0.3, 0.1), DATA, None, "pass", "its accuracy is 9"),
        ((0.1, 0.3), DATA, None, "fail", "significantly worse than 99%"),
        ((0.1, 0.2), FEW, None, "inconclusive", "rows would tell"),
        ((0.1, 0.1), FEW, None, "pass", "too few rows"),
        ((0.1, 0.3), DATA, "accuracy_drop <= 0.3", "pass", ""),
        ((0.3, 0.1), DATA, "flips <= 0.01", "fail", "breaks the limit flips <= 0.01"),
        ((0.3, 0.1), DATA, "accuracy >= 0.5 and cosine >= 0.999", "fail", "cosine"),
        ((0.3, 0.1), {"x": X}, None, "fail", "differs from its baseline"),
        ((0.3, 0.1), {"x": X}, "same_top >= 0.5", "pass", ""),
        ((0.1, np.nan), DATA, None, "fail", "NaN"),
    ],
)
def test_the_verdict(tmp_path, errors, columns, limit, status, words):
    result = compared(tmp_path, *map(classifier, errors), columns, limit=limit)
    assert (result.status, words in result.message) == (status, True), result.message


def test_the_rows_that_it_asks_for_are_enough(tmp_path):
    message = compared(tmp_path, classifier(), classifier(), FEW).message
    rows = int(message.partition("About ")[2].split()[0])
    for count, has_told in ((rows, True), (rows * 3 // 4, False)):
        again = compared(tmp_path, classifier(), classifier(), {"x": X[:count], "labels": LABELS[:count]})
        assert ("too few" not in again.message) == has_told


def test_labels_excuse_no_export_that_differs_only_on_a_probe(tmp_path):
    ids = np.random.default_rng(0).integers(0, 8, (300, 5))
    data = written(tmp_path / "t.npz", input_ids=ids, labels=ids % 2)
    paths = save(tmp_path / "a", network(ENCODER)), save(tmp_path / "b", network(ENCODER, *NO_MASK))
    result = assay.compare(*paths, data=data)
    assert metrics_of(result)["accuracy_drop"] == 0
    assert (result.status, "attention_mask" in result.message) == ("fail", True)


def test_labels_excuse_no_lost_softmax_and_no_output_that_they_do_not_measure(tmp_path):
    assert (
        compared(tmp_path, classifier(0.3, last="logits = Softmax(z)"), classifier(0.1), DATA).status
        == "fail"
    )
    pair = [
        classifier(error, last=f"logits = Identity(z) boxes = {op}(x, x)")
        for error, op in ((0.3, "Add"), (0.1, "Sub"))
    ]
    for one in pair:
        one.graph.output.add().CopyFrom(one.graph.input[0])
        one.graph.output[1].name = "boxes"
    assert compared(tmp_path, *pair, DATA).status == "fail"


@pytest.mark.parametrize(
    "labels", [logits(0) > 0, np.sign(logits(0)), 0.9 * np.eye(8)[LABELS] + 0.0125, (LABELS + 1) % 8]
)
def test_a_model_of_small_unrelated_outputs_wins_by_no_reading_of_the_labels(tmp_path, labels):
    ruined = classifier(last="k = Constant<value_float=-0.001>() logits = Mul(z, k)")
    assert compared(tmp_path, classifier(), ruined, {"x": X, "labels": labels}).status == "fail"


def test_it_shows_the_rows_classes_and_slices_that_got_worst(tmp_path, capsys):
    blind = classifier(last="b = Constant<value_floats=[0.,0.,0.,-99.,0.,0.,0.,0.]>() logits = Add(z, b)")
    columns = DATA | {
        "id": [f"r{n}" for n in range(len(X))],
        "site": np.where(LABELS // 2 == 1, "north", "south"),
    }
    paths = [str(save(tmp_path / "a", classifier())), str(save(tmp_path / "b", blind))]
    data = str(
        written(tmp_path / "t.parquet", **{"truth" if k == "labels" else k: v for k, v in columns.items()})
    )
    assert main(["compare", *paths, "--data", data, "--labels", "truth", "--json"]) == 1
    (found,) = json.loads(capsys.readouterr().out)["evaluations"]
    assert {
        (row["label"], row["baseline"], row["id"] == f"r{row['row']}") for row in found["worst_rows"]
    } == {(3, 3, True)}
    assert [(one["value"], one["candidate"]) for one in found["worst_classes"]] == [("3", 0)]
    assert [(one["column"], one["value"]) for one in found["worst_slices"]] == [("site", "north")]
    assert main(["compare", *paths, "--data", data, "--labels", "truth"]) == 1
    text = capsys.readouterr().out
    assert all(
        one in text
        for one in ("accuracy_drop=", "worst row: ", "worst slice: site=north", "The baseline loads")
    )


@pytest.mark.parametrize(
    ("file", "columns", "words"),
    [
        (
            "t.npz",
            DATA | {"labels": np.where(np.arange(len(X)) == 1234, 8, LABELS)},
            ["'labels'", "row 1,234", "0 to 7"],
        ),
        ("t.npz", DATA | {"labels": LABELS[:-3]}, ["'labels'", "row 1,497"]),
        ("t.npz", {"xx": X, "labels": LABELS}, ["'xx'", "row 0", "'x'"]),
        ("t.npz", DATA | {"x": X[:, :5]}, ["'x'", "row 0", "float[5]"]),
        ("t.npz", DATA | {"labels": LABELS.astype(str)}, ["'labels'", "row 0"]),
        ("t.npz", {"x": X[:0], "labels": LABELS[:0]}, ["no rows"]),
        ("t.npz", DATA | {"x": np.array([*X[1:], X[0, :2]], object)}, ["'x'", "pickled"]),
        ("t.parquet", DATA | {"x": [*X[:900], X[0, :5], *X[901:]]}, ["'x'", "row 900"]),
        ("t.parquet", DATA | {"x": [*X[:900], None, *X[901:]]}, ["'x'", "row 900"]),
        ("t.parquet", DATA | {"labels": [*LABELS[:900], None, *LABELS[901:]]}, ["'labels'", "row 900"]),
    ],
)
def test_a_bad_data_set_is_named_with_its_column_and_row(tmp_path, file, columns, words):
    with pytest.raises(assay.UsageError) as raised:
        compared(tmp_path, classifier(), classifier(), columns, file)
    assert [one for one in (file, *words) if one not in str(raised.value)] == []


@pytest.mark.parametrize("suffix", ["npz", "parquet"])
def test_a_file_that_is_cut_short_or_absent(tmp_path, suffix):
    path, data = save(tmp_path / "a", classifier()), written(tmp_path / f"t.{suffix}", **DATA)
    data.write_bytes(data.read_bytes()[:5000])
    with pytest.raises(assay.UsageError, match="truncated"):
        assay.compare(path, path, data=data)
    with pytest.raises(assay.UsageError, match="does not exist"):
        assay.compare(path, path, data=tmp_path / "absent.npz")
    with pytest.raises(assay.UsageError, match="no data set"):
        assay.compare(path, path, limit="accuracy >= 0.9")


@pytest.mark.parametrize(
    "columns",
    [
        {"x": np.asfortranarray(X), "labels": LABELS[:, None]},
        {"x": X.astype(">f8"), "labels": LABELS.astype(float)},
        {"x": X[:, None], "labels": np.eye(8)[LABELS]},
    ],
)
def test_rows_as_people_save_them(tmp_path, columns):
    found = metrics_of(compared(tmp_path, classifier(), classifier(0.3), columns))
    assert found["accuracy"] == pytest.approx((logits(0.3).argmax(axis=1) == LABELS).mean())


def test_models_and_inputs_may_be_in_memory():
    hidden = classifier(last="least = Constant<value_float=-50.>() logits = Max(z, least)")
    assert (
        assay.compare(classifier(), hidden, inputs=X[:4], settings=assay.Settings(probes=False)).status
        == "pass"
    )
    result = assay.compare(classifier(), hidden, inputs={"x": 100 * np.float64(TRUE.T)})
    assert (result.status, result.message.startswith("inputs: ")) == ("fail", True)
    assert assay.run(classifier(), inputs=(X[:4],)).status == "pass"
    assert assay.run(classifier(), inputs={"x": X[:4] * np.nan}).status == "fail"
    assert "takes the inputs 'x'" in assay.run(classifier(), inputs={"y": X}).message
