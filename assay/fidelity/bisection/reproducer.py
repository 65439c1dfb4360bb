"""Write a reproducer for a report to ONNX Runtime. It needs only that and numpy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from assay.errors import ConversionError
from assay.fidelity.locate.rewriting import save_model
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Value
from assay.runtime.inputs.closeness import closeness_to
from assay.runtime.target import Target
from assay.runtime.tracing.value_types import element_of
from assay.text import counted, some

_SCRIPT = '''\
"""Exits 1 if this ONNX Runtime does not give the outputs of {same}."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

HERE = Path(__file__).parent
MODEL = str(HERE / "model.onnx")
INPUTS = {inputs!r}
OUTPUTS = {outputs!r}  # With each one's rtol and atol.
OPTIMIZATIONS = {optimizations!r}


def agrees(disabled):
    print("ONNX Runtime", ort.__version__, "without " + ", ".join(disabled) if disabled else "as it is")
    session = ort.InferenceSession(MODEL, providers=[{provider!r}], disabled_optimizers=disabled)
    feeds = {{name: np.load(HERE / f"input_{{place}}.npy") for place, name in enumerate(INPUTS)}}
    verdicts = []
    for place, (name, actual) in enumerate(zip(OUTPUTS, session.run(list(OUTPUTS), feeds))):
        expected = np.load(HERE / f"output_{{place}}.npy")
        verdicts.append(actual.shape == expected.shape)
        if verdicts[-1] and expected.dtype.kind == "f":
            verdicts[-1] = np.allclose(actual, expected, *OUTPUTS[name], equal_nan=True)
        elif verdicts[-1]:
            verdicts[-1] = np.array_equal(actual, expected)
        print(name, "is the same" if verdicts[-1] else f"is\\n{{actual}}\\nand was\\n{{expected}}")
    return all(verdicts)


is_same = agrees([])
if OPTIMIZATIONS:
    agrees(OPTIMIZATIONS)
sys.exit(0 if is_same else 1)
'''
_NOTE = """\
{summary}

Seen on {machine}, with {provider}. To see it again:

    pip install onnxruntime=={changed} numpy
    python reproduce.py

With onnxruntime=={same}, that script exits 0. model.onnx has {nodes}.
The input files hold what the whole model puts into it, and the output files what {same} gives.

These files hold real weights of the model, and values computed from its real inputs. Check that both may be
seen before you share them.
"""


class Case(NamedTuple):
    model: OnnxModel
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]


class Story(NamedTuple):
    summary: str
    same: str
    changed: str
    optimizations: Sequence[str]
    target: Target
    machine: str


def write_reproducer(case: Case, story: Story, stated: Mapping[str, float], folder: Path) -> None:
    inputs, outputs = _plain(case.inputs), _plain(case.outputs)
    folder.mkdir(parents=True)
    for port in case.model.proto.graph.output:  # ONNX's checker demands a type and a shape.
        if not port.type.tensor_type.HasField("shape"):
            value = case.outputs[port.name]
            port.type.CopyFrom(helper.make_tensor_type_proto(element_of(value), outputs[port.name].shape))
    save_model(case.model, case.model.proto, folder / "model.onnx")
    for side, values in (("input", inputs), ("output", outputs)):
        for place, array in enumerate(values.values()):
            np.save(folder / f"{side}_{place}.npy", array, allow_pickle=False)
    closeness = {name: replace(closeness_to(value), **stated) for name, value in case.outputs.items()}
    facts = story._asdict() | {"provider": story.target.provider_name}
    script = _SCRIPT.format_map(
        facts
        | {
            "inputs": list(inputs),
            "outputs": {name: (one.rtol, one.atol) for name, one in closeness.items()},
            "optimizations": list(story.optimizations),
        }
    )
    (folder / "reproduce.py").write_text(script, encoding="utf-8")
    note = _NOTE.format(nodes=_nodes_of(case.model.proto), **facts)
    (folder / "README.txt").write_text(note, encoding="utf-8")


def _plain(values: Mapping[str, Value]) -> dict[str, Array]:
    arrays = {}
    for name, value in values.items():
        if not isinstance(value, np.ndarray) or value.dtype.type.__module__ != "numpy":
            raise ConversionError(f"numpy's files cannot hold the value {name!r}.")
        arrays[name] = value.astype(str) if value.dtype.kind == "O" else value
    return arrays


def _nodes_of(proto: onnx.ModelProto) -> str:
    operators = [node.op_type for node in proto.graph.node if node.op_type != "Constant"]
    return f"{counted(len(operators), 'node')}: {some(operators)}"
