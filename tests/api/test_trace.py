import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pyarrow.parquet as pq
import pytest

import assay
from assay import Settings, UsageError
from assay.tasks.trace import findings as trace_findings
from assay.tracing import Event, UnsupportedModelError
from tests.fleets import ENDLESS, X, data_set, model, save, write
from tests.formats.neataptic.networks import LAYOUTS

SPOILT = """(float[N,3] x) => (float[N,3] y) {
    masked = Add(x, mask)
    [grow] big = Exp(x)
    [cancel] gap = Sub(big, big)
    y = Max(gap, masked)
}"""
MASK = np.array([0, -np.inf, 0], np.float32)


def watched(text, inputs, **weights):
    context = trace_findings.Watching(model(text, **weights), record_events=True, release_intermediates=True)
    context.run(inputs)
    return context


def test_the_example_that_goes_wrong_is_traced_to_its_nodes(tmp_path):
    path = save(tmp_path, model(SPOILT, mask=MASK))
    data_set(tmp_path, [X], number=0)
    data_set(tmp_path, [20 * X], number=1)
    trace = assay.trace(path)
    assert (trace.status, trace.example) == ("fail", "test_data_set_1")
    infinity, nan = trace.first_infinity, trace.first_nan
    assert (infinity.node, infinity.inf_count, infinity.reference_agrees) == ("grow", 1, True)
    assert (nan.node, nan.tensor, nan.nonfinite_inputs) == ("cancel", "gap", ("big",))
    calm = assay.trace(path, example="test_data_set_0")
    assert (calm.status, calm.first_nan) == ("measured", None)
    assert (calm.first_infinity.tensor, calm.first_infinity.kind) == ("mask", "initializer")
    with pytest.raises(UsageError, match="no example 'other'"):
        assay.trace(path, example="other")


def test_nan_is_no_failure_on_made_up_inputs_or_where_the_reference_has_it(tmp_path):
    proto = model("(float[2,3] x) => (float[2,3] y) { z = Sub(x, x)  y = Div(z, z) }")
    assert assay.trace(save(tmp_path / "a", proto)).status == "inconclusive"
    assert assay.trace(save(tmp_path / "b", proto, x=X, y=X * np.nan)).status == "measured"


def test_times_add_up_over_a_loop_and_leave_the_loop_itself_out():
    context = watched(ENDLESS.replace("9223372036854775807", "3"), {"x": X})
    times = trace_findings.node_times(context.events)
    assert {(time.op_type, time.scope, time.runs) for time in times} == {
        ("Constant", "", 1),
        ("Identity", "Loop(y):body", 3),
        ("Neg", "Loop(y):body", 3),
    }
    assert [time.seconds for time in times] == sorted((time.seconds for time in times), reverse=True)


def test_an_endless_loop_meets_the_limit_on_events(monkeypatch):
    monkeypatch.setattr(trace_findings, "MAX_EVENTS", 50)
    with pytest.raises(UnsupportedModelError, match="stopped at 50 events"):
        watched(ENDLESS, {"x": X})


def test_a_time_out_names_the_node_that_was_running(tmp_path):
    trace = assay.trace(save(tmp_path, model(ENDLESS), x=X), settings=Settings(timeout=2))
    assert (trace.status, trace.failed_node in ("Neg(b)", "Identity(on)")) == ("error", True)
    assert "timed out after 2 s" in trace.message


def test_a_failing_node_keeps_the_events_before_it_and_a_private_value_out(tmp_path):
    proto = model("(float[2,3] x, int64 i) => (float[3] y) { a = Neg(x)  [pick] y = Gather(a, i) }")
    trace = assay.trace(
        save(tmp_path, proto, x=X, i=np.array(4321)), settings=Settings(publish_samples=False)
    )
    assert (trace.status, trace.failed_node, trace.nodes[0].op_type) == ("error", "pick", "Neg")
    assert "4321" not in trace.message


def test_bundles_and_neataptic_files_are_traced(tmp_path):
    proto = model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=X[1])
    assay.import_model(save(tmp_path / "onnx", proto, x=X), tmp_path / "bundle")
    trace = assay.trace(tmp_path / "bundle", record_values=True)
    assert [event.values for event in trace.events if event.name == "y"] == [(4, -10, -18, 16, 25, 36)]
    trace = assay.trace(write(tmp_path / "net/model.json", LAYOUTS["recurrent"](batch=False).text()))
    assert (trace.status, trace.made_up, bool(trace.nodes)) == ("measured", True, True)


def command(folder, flags):
    arguments = [sys.executable, "-m", "assay", "trace", "model.onnx", *flags.split()]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=folder)


def test_the_command_writes_both_files_with_no_values_unless_asked(tmp_path):
    save(tmp_path, model(SPOILT, mask=MASK), x=20 * X)
    done = command(tmp_path, "--json --parquet t.parquet --chrome t.json")
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["first_nan"]["node"], len(printed["nodes"])) == (1, "cancel", 4)
    assert "events" not in printed
    rows = pq.read_table(tmp_path / "t.parquet").to_pylist()
    assert list(rows[0]) == [field.name for field in fields(Event)]
    assert not any(row["values"] for row in rows)
    entries = json.loads((tmp_path / "t.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    assert [entry["name"] for entry in entries if entry["ph"] == "X"] == ["Add", "Exp", "Sub", "Max"]
    assert [entry["args"]["bytes"] for entry in entries if entry["ph"] == "C"][-1] == 24 + 12 + 24

    done = command(tmp_path, "--values --parquet t.parquet --kernels reference")
    assert pq.read_table(tmp_path / "t.parquet")["values"][0].as_py() == [20, -40, 60, 80, 100, -120]
    assert "First NaN: 1 of 6 in 'gap' float[2,3], from the Sub node 'cancel'." in done.stdout


@pytest.mark.parametrize(
    "flags", ["--values", "--top 0", "--chrome model.onnx", "--kernels reference --device cuda"]
)
def test_flags_that_cannot_work_stop_the_command(flags, tmp_path):
    done = command(save(tmp_path).parent, flags)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
