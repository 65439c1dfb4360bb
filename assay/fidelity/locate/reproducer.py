"""Write the node at fault as a small model, with the inputs and the output that the baseline gives it."""

import json
from pathlib import Path

import numpy as np

from assay.fidelity.locate.blame import Blame, Suspect
from assay.fidelity.locate.distances import converted
from assay.fidelity.locate.rewriting import save_model
from assay.fidelity.locate.stepwise import Walk
from assay.fidelity.locate.subgraphs import piece_of
from assay.formats.tensor_protos import proto_from_value
from assay.formats.values import Value, is_float
from assay.runtime.engines import runtime_name
from assay.runtime.tracing.value_types import type_of
from assay.settings import ONNX_RUNTIME

_SUBTLE = 0.01
_NOTE = """\
{message}

model.onnx holds that part of the candidate. test_data_set_0 holds what the baseline puts into it, and what
the baseline gets out. The difference was seen with {runtime} on {device}. To see it again:

    {command}

These files hold real weights of the model, and values computed from its real inputs. Check that both may be
seen before you share them.
"""


def write_reproducer(blame: Blame, suspect: Suspect, message: str, folder: Path) -> None:
    candidate, written = blame.candidate, {name for step in suspect.segment for name in step.writes}
    reads = dict.fromkeys(name for step in suspect.segment for name in step.reads if name not in written)
    values = {**candidate.inputs, **_expected(blame, [*reads, suspect.value])}
    feeds, expected = {name: values[name] for name in reads if name in values}, values[suspect.value]
    piece = piece_of(candidate.index, suspect.segment, feeds, [suspect.value])
    for declared, value in zip(
        [*piece.graph.input, *piece.graph.output], [*feeds.values(), expected], strict=True
    ):
        if isinstance(value, np.ndarray) or not declared.HasField("type"):
            declared.type.CopyFrom(type_of(value))
    samples = folder / "test_data_set_0"
    samples.mkdir(parents=True)
    save_model(candidate.index.model, piece, folder / "model.onnx")
    for number, (name, value) in enumerate(feeds.items()):
        _write(samples / f"input_{number}.pb", name, value)
    _write(samples / "output_0.pb", suspect.value, expected)
    if 0 < suspect.added < _SUBTLE and isinstance(expected, np.ndarray) and is_float(expected.dtype):
        # The default tolerance could pass it. Some element is off by at least the mean error.
        sizes = np.abs(expected.astype(np.complex128))
        atol = suspect.added * float(np.median(sizes[np.isfinite(sizes)])) / 4
        (folder / "data.json").write_text(json.dumps({"rtol": suspect.added / 4, "atol": atol}))
    target = candidate.target
    command = f"assay run . --device {target.device}"
    if target.engine != ONNX_RUNTIME:
        command = f"assay compare . . --candidate-target {target.engine}"
    note = _NOTE.format(message=message, command=command, runtime=runtime_name(target), device=target.device)
    (folder / "README.txt").write_text(note, encoding="utf-8")


def _expected(blame: Blame, names: list[str]) -> dict[str, Value]:
    wanted = {name: blame.pairs[name] for name in names if name in blame.profile.errors}
    found: dict[str, Value] = {}
    for results in Walk(blame.baseline):
        for ours, theirs in wanted.items():
            if theirs in results:
                found[ours] = converted(results[theirs], blame.profile.dtypes.get(ours))
        if len(found) == len(wanted):
            break
    return found


def _write(path: Path, name: str, value: Value) -> None:
    message = proto_from_value(value)
    message.name = name
    path.write_bytes(message.SerializeToString())
