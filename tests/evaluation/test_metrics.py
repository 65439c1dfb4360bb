"""Each metric equals scikit-learn's or scipy's, and the intervals cover the truth."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors

from assay.fidelity.evaluation.estimates import evaluation_of
from assay.fidelity.evaluation.feeding import Batch
from assay.fidelity.evaluation.intervals import _student
from assay.fidelity.evaluation.plans import Plan
from assay.fidelity.evaluation.scores import Answered, scores_of
from assay.fidelity.evaluation.tallies import Tally
from tests.evaluation.tables import (
    LABELS,
    SENTENCES,
    TABLE,
    X,
    classifier,
    compared,
    logits,
    lookup,
    metrics_of,
)
from tests.fleets import model

pytestmark = pytest.mark.usefixtures("in_process")

ROUGH = TABLE + np.random.default_rng(1).normal(0, 0.4, TABLE.shape).astype(np.float32)
MASKS = np.array([np.arange(8) < len(one) for one in SENTENCES]).astype(np.int64)
PADDED = {"input_ids": np.array([np.resize(one, 8) for one in SENTENCES]), "attention_mask": MASKS}
TEXTS = [
    pytest.param({"input_ids": SENTENCES}, "t.parquet", "S", id="ragged"),
    pytest.param({"input_ids": SENTENCES}, "t.parquet", "8", id="ragged, for a fixed length"),
    pytest.param(PADDED, "t.npz", "S", id="padded"),
]


@pytest.mark.parametrize(
    ("file", "options"),
    [("t.npz", {}), ("t.parquet", {"batch": "7"}), ("t.npz", {"batch": "1", "last": "logits = Softmax(z)"})],
)
def test_classification(tmp_path, file, options):
    pair = classifier(0.2, **options), classifier(0.6, **options)
    found = metrics_of(compared(tmp_path, *pair, {"x": X, "labels": LABELS}, file))
    old, new = logits(0.2), logits(0.6)
    was, now = (one.argmax(axis=1) == LABELS for one in (old, new))
    expected = {
        "accuracy": metrics.accuracy_score(LABELS, new.argmax(axis=1)),
        "baseline_accuracy": metrics.accuracy_score(LABELS, old.argmax(axis=1)),
        "accuracy_drop": was.mean() - now.mean(),
        "top5_accuracy": metrics.top_k_accuracy_score(LABELS, new, k=5),
        "macro_f1": metrics.f1_score(LABELS, new.argmax(axis=1), average="macro"),
        "flips": (was != now).mean(),
        "flips_to_wrong": (was & ~now).mean(),
        "flips_to_right": (~was & now).mean(),
        "kl": stats.entropy(special.softmax(old, axis=1), special.softmax(new, axis=1), axis=1).mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    paired = stats.ttest_rel(was * 1.0, now * 1.0).confidence_interval()
    assert (found["accuracy_drop_low"], found["accuracy_drop_high"]) == pytest.approx(paired, abs=0.004)


def test_regression(tmp_path):
    truth = logits(0)
    result = compared(
        tmp_path, classifier(0.2), classifier(0.3), {"x": X, "labels": truth}, limit="rmse <= 5"
    )
    found = metrics_of(result)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, logits(0.3)), rel=1e-5)
    assert found["baseline_rmse"] == pytest.approx(
        metrics.mean_squared_error(truth, logits(0.2)) ** 0.5, rel=1e-5
    )
    assert [row.comparison for row in result.metrics if row.limit == 5] == ["labels"]
    assert result.status == "pass"


@pytest.mark.parametrize(("columns", "file", "length"), TEXTS)
def test_token_prediction_counts_only_the_real_positions(tmp_path, columns, file, length):
    pair = lookup("logits", TABLE, length), lookup("logits", ROUGH, length)
    found = metrics_of(compared(tmp_path, *pair, columns, file))
    given, following = (
        np.concatenate([one[part] for one in SENTENCES]) for part in (slice(-1), slice(1, None))
    )
    old, new = (special.softmax(one[given].astype(float), axis=1) for one in (TABLE, ROUGH))
    assert found["perplexity"] == pytest.approx(np.exp(metrics.log_loss(following, new, labels=range(30))))
    assert found["kl"] == pytest.approx(stats.entropy(old, new, axis=1).mean())
    assert found["same_top"] == pytest.approx((old.argmax(axis=1) == new.argmax(axis=1)).mean())


@pytest.mark.parametrize(("columns", "file", "length"), TEXTS)
def test_embeddings_are_pooled_over_the_real_positions(tmp_path, columns, file, length):
    pair = lookup("hidden", TABLE, length), lookup("hidden", ROUGH, length)
    found = metrics_of(compared(tmp_path, *pair, columns, file))
    old, new = (np.stack([table[one].mean(axis=0) for one in SENTENCES]) for table in (TABLE, ROUGH))
    cosines = 1 - metrics.pairwise.paired_cosine_distances(old, new)
    nearest = [
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(one).kneighbors()[1] for one in (old, new)
    ]
    kept = np.mean([len(np.intersect1d(*pair)) / 10 for pair in zip(*nearest, strict=True)])
    assert (found["pooled_cosine"], found["worst_pooled_cosine"]) == pytest.approx(
        (cosines.mean(), cosines.min())
    )
    assert found["neighbours_kept"] == pytest.approx(kept, abs=0.005)


def test_one_score_stands_for_two_classes_and_a_model_may_name_its_classes(tmp_path):
    weight = np.ones((12, 1), np.float32)
    single = model("(float[N,12] x) => (float[N,1] p) { z = MatMul(x, w) p = Sigmoid(z) }", w=weight)
    labels = X[:, :11].sum(axis=1) > 0
    found = metrics_of(compared(tmp_path, single, single, {"x": X, "labels": labels}))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, X.sum(axis=1) > 0))
    text = (
        "(float[N,12] x) => (string[N] label) { i = ArgMax<axis=1, keepdims=0>(x) label = Gather(names, i) }"
    )
    names = np.array(list("abcdefghijkl"))
    named = model(text, names=names.astype(object))
    found = metrics_of(compared(tmp_path, named, named, {"x": X, "labels": names[X[:, :6].argmax(axis=1)]}))
    expected = metrics.f1_score(X[:, :6].argmax(axis=1), X.argmax(axis=1), average="macro")
    assert found["macro_f1"] == pytest.approx(expected)


def error_rate(outputs, labels):
    return np.mean([one["logits"].argmax() != label for one, label in zip(outputs, labels, strict=True)])


@pytest.mark.parametrize(("errors", "status"), [((0.2, 0.6), "fail"), ((0.6, 0.2), "pass")])
def test_the_users_own_function(tmp_path, errors, status):
    table = {"metric": f"{Path(__file__)}:error_rate", "lower_is_better": True}
    result = compared(tmp_path, *map(classifier, errors), {"x": X[:400], "labels": LABELS[:400]}, table=table)
    assert metrics_of(result)["score"] == pytest.approx(
        (logits(errors[1]).argmax(axis=1) != LABELS)[:400].mean()
    )
    assert result.status == status


@pytest.mark.parametrize("freedom", [1, 2, 3, 10, 126])
def test_students_quantile(freedom):
    assert _student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.01)


def evaluated(task, metric, baseline, candidate, labels):
    plan = Plan(
        digest="",
        rows=len(labels),
        inputs={},
        labels="labels",
        id=None,
        slices=(),
        task=task,
        scores="y",
        metric=metric,
    )
    batch, tally = Batch(np.arange(len(labels)), {"labels": labels}), Tally()
    outputs = {"baseline": {"y": baseline}, "candidate": {"y": candidate}}
    tally.add(plan, batch, scores_of(plan, Answered("", batch, outputs, None)))
    return evaluation_of("", plan, tally, baseline="a", is_private=False).metrics


def drawn(task, rows, draws):
    if task == "regression":
        labels = draws.normal(0, 1, (rows, 1))
        baseline = labels + draws.normal(0, 0.5, labels.shape)
        return "rmse", baseline, baseline + draws.normal(0, 0.3, labels.shape), labels
    labels = draws.integers(0, 3, rows)
    baseline = 2 * np.eye(3)[labels] + draws.normal(0, 1, (rows, 3))
    return "accuracy", baseline, baseline + draws.normal(0, 0.6, (rows, 3)), labels


@pytest.mark.parametrize(
    ("task", "names"),
    [
        ("classification", ["accuracy_drop", "macro_f1_drop", "flips", "kl"]),
        ("regression", ["rmse_rise", "mae_rise"]),
    ],
)
def test_the_intervals_cover_the_truth_about_95_times_in_100(task, names):
    draws = np.random.default_rng(0)
    truth = evaluated(task, *drawn(task, 300_000, draws))
    trials = [evaluated(task, *drawn(task, 400, draws)) for _ in range(600)]
    covered = {
        name: np.mean([one[f"{name}_low"] <= truth[name] <= one[f"{name}_high"] for one in trials])
        for name in names
    }
    print(covered)
    assert all(0.925 <= share <= 0.975 for share in covered.values()), covered
