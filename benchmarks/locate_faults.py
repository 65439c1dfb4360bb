"""Plant seeded faults in real models, one at a time, and count those that are located to the exact node.

    python benchmarks/locate_faults.py MODEL.onnx... [--faults 50] [--seed 0] [--renamed]

The faults are shared evenly among the models and the five kinds. Each goes through `assay.compare` on made-up
inputs. None is left out for being slight, or for breaking the model. Exits 1 when over 4% are missed, or when
a model that is compared with its own copy has a node located.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import assay

Plant = Callable[[onnx.GraphProto, random.Random], onnx.NodeProto]

_OTHER_OPERATORS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Div": "Mul",
    "Erf": "Tanh",
    "Tanh": "Sigmoid",
    "Sigmoid": "Tanh",
    "Relu": "Abs",
    "Sqrt": "Abs",
    "Softmax": "LogSoftmax",
    "ReduceMean": "ReduceMax",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--renamed", action="store_true", help="also rename every node, weight and inner value"
    )
    arguments = parser.parse_args()
    draws, exact, false_alarms = random.Random(arguments.seed), 0, 0
    with tempfile.TemporaryDirectory(prefix="assay-faults-") as scratch:

        def compared(path: Path, model: onnx.ModelProto) -> assay.Comparison:
            if arguments.renamed:
                rename(model.graph)
            onnx.save(model, Path(scratch) / "model.onnx")
            return assay.compare(path, Path(scratch) / "model.onnx", locate=True)

        for index, path in enumerate(arguments.models):
            source = onnx.load(path)
            equal = compared(path, deepcopy(source))
            false_alarms += equal.located is not None or equal.status != "pass"
            print(f"{path} against its copy: {equal.status}, located {equal.located and equal.located.node}")
            share = range(index, arguments.faults, len(arguments.models))
            for _, (kind, plant) in zip(share, cycle(FAULTS.items())):
                model = deepcopy(source)
                node = plant(model.graph, draws)
                planted, result = node.name, compared(path, model)
                found = result.located and result.located.node
                exact += found == node.name
                verdict = "exact" if found == node.name else f"MISSED, named {found} {result.warnings}"
                print(f"  {kind:10} {planted} ({result.status}): {verdict}", flush=True)
    print(f"{exact} of {arguments.faults} located to the exact node; {false_alarms} false alarms")
    return int(exact < 0.96 * arguments.faults or false_alarms > 0)


def changed_weight(change: Callable[[np.ndarray], np.ndarray], least_rank: int = 1) -> Plant:
    """Of a weight that one node reads, so that one answer is right."""

    def plant(graph: onnx.GraphProto, draws: random.Random) -> onnx.NodeProto:
        readers = Counter(name for node in graph.node for name in node.input)
        weights = [
            one
            for one in graph.initializer
            if one.data_type == onnx.TensorProto.FLOAT
            and len(one.dims) >= least_rank
            and readers[one.name] == 1
        ]
        for weight in draws.sample(weights, len(weights)):
            old = numpy_helper.to_array(weight)
            if not np.array_equal(new := change(old), old):
                weight.CopyFrom(numpy_helper.from_array(new, weight.name))
                return next(node for node in graph.node if weight.name in node.input)
        raise SystemExit("The model has no weight to change.")

    return plant


def changed_attribute(graph: onnx.GraphProto, draws: random.Random) -> onnx.NodeProto:
    names = {
        "Softmax": "axis",
        "ReduceMean": "axes",
        "Transpose": "perm",
        "LeakyRelu": "alpha",
        "Conv": "pads",
    }
    options = [
        (node, one)
        for node in graph.node
        for one in node.attribute
        if one.name == names.get(node.op_type) and (one.name != "pads" or one.ints[0])
    ]
    operator = draws.choice(sorted({node.op_type for node, _ in options}))
    node, attribute = draws.choice([option for option in options if option[0].op_type == operator])
    if attribute.name == "axis":
        attribute.i -= 1
    elif attribute.name == "alpha":
        attribute.f *= 2
    elif attribute.name == "axes":
        attribute.ints[0] -= 1
    elif attribute.name == "perm":
        attribute.ints[-2:] = attribute.ints[:-3:-1]
    else:
        attribute.ints[0] -= 1
        attribute.ints[len(attribute.ints) // 2] += 1
    return node


def changed_operator(graph: onnx.GraphProto, draws: random.Random) -> onnx.NodeProto:
    operator = draws.choice(sorted(_OTHER_OPERATORS.keys() & {node.op_type for node in graph.node}))
    node = draws.choice([node for node in graph.node if node.op_type == operator])
    node.op_type = _OTHER_OPERATORS[operator]
    return node


FAULTS: dict[str, Plant] = {
    # The elements in transposed order, and the shape as it was: a loader's classic mistake.
    "transposed": changed_weight(lambda old: old.swapaxes(0, 1).reshape(old.shape).copy(), least_rank=2),
    "zeroed": changed_weight(np.zeros_like),
    "scaled": changed_weight(lambda old: old * np.float32(1.02)),
    "attribute": changed_attribute,
    "operator": changed_operator,
}


def rename(graph: onnx.GraphProto) -> None:
    names = {one.name: one.name for one in (*graph.input, *graph.output)} | {"": ""}
    for one in (*graph.initializer, *graph.value_info):
        one.name = names.setdefault(one.name, f"v{len(names)}")
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for listed in (node.input, node.output):
            listed[:] = [names.setdefault(name, f"v{len(names)}") for name in listed]


if __name__ == "__main__":
    raise SystemExit(main())
