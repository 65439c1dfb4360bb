"""The faults of export_faults.py. Each edits a graph of fault_models.py into what a mistaken export gives."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

CLS_TOKEN = 101
TRACED_LENGTH = 16


@dataclass(frozen=True)
class Fault:
    name: str
    model: str
    """The healthy model that it replaces."""
    plant: Callable[[GraphProto], None] | None
    export: str | None = None
    """The file that has the fault already, where there is nothing to plant."""

    def write(self, models: Path, path: Path) -> None:
        model = onnx.load(models / f"{self.export or self.model}.onnx")
        if self.plant:
            self.plant(model.graph)
            remove_unused(model.graph)
        onnx.save(model, path)


FAULTS: list[Fault] = []


def fault(model: str) -> Callable[[Callable[[GraphProto], None]], None]:
    return lambda plant: FAULTS.append(Fault(plant.__name__.replace("_", "-"), model, plant))


@fault("minilm")
def mask_ignored(graph: GraphProto) -> None:
    """The wrapper does not pass the mask on, so the model makes its own, of ones."""
    ignore_input(graph, "attention_mask", 1)


@fault("minilm")
def token_types_ignored(graph: GraphProto) -> None:
    """The same with the token types, so that both sentences of a pair count as the first."""
    ignore_input(graph, "token_type_ids", 0)


@fault("minilm")
def cls_row_zeroed(graph: GraphProto) -> None:
    """A wrong `padding_idx` clears the embedding of a token that starts every text."""
    overwrite(graph, "embeddings.word_embeddings.weight", CLS_TOKEN, 0)


@fault("minilm")
def late_positions_zeroed(graph: GraphProto) -> None:
    """Only the first 32 rows of the position table were copied."""
    overwrite(graph, "embeddings.position_embeddings.weight", slice(32, None), 0)


@fault("minilm")
def batch_baked_into_reshape(graph: GraphProto) -> None:
    """`len(x)` is traced as a constant."""
    bake_into_reshape(graph, axis=0, extent=1)


@fault("minilm")
def length_baked_into_reshape(graph: GraphProto) -> None:
    """`int(x.shape[1])` is traced as a constant."""
    bake_into_reshape(graph, axis=1, extent=TRACED_LENGTH)


@fault("minilm")
def wrong_layernorm_epsilon(graph: GraphProto) -> None:
    """PyTorch's default of 1e-5, where BERT has 1e-12."""
    for root in nodes(graph, "Sqrt"):
        producer(graph, root.input[0]).input[1] = constant(graph, np.float32(1e-5))


@fault("minilm-mean")
def length_baked_into_mean(graph: GraphProto) -> None:
    """The number of tokens is traced as a constant, by `mask.sum().item()`."""
    producer(graph, "sentence_embedding").input[1] = constant(graph, np.float32(TRACED_LENGTH))


@fault("minilm-mean")
def mean_includes_padding(graph: GraphProto) -> None:
    """`hidden.mean(dim=1)`, with no mask."""
    mean = producer(graph, "sentence_embedding")
    rewrite(mean, "ReduceMean", ["last_hidden_state"], axes=[1], keepdims=0)


@fault("distilgpt2")
def positions_restart_with_cache(graph: GraphProto) -> None:
    """The length of the cache is traced as 0, so that every step starts at position 0."""
    (positions,) = nodes(graph, "Range")
    start, end, _ = positions.input
    positions.input[:2] = [constant(graph, np.int64(0)), insert(graph, positions, "Sub", [end, start])]


@fault("distilgpt2")
def causal_mask_lost(graph: GraphProto) -> None:
    """Traced on one token, for which the model skips the causal mask."""
    for masking in nodes(graph, "Where"):
        rewrite(masking, "Identity", [masking.input[1]])


@fault("distilgpt2")
def causal_mask_baked_without_cache(graph: GraphProto) -> None:
    """The mask's rows start at 0 whatever the cache holds, as with `is_causal=True` or `tril()`."""
    for masking in nodes(graph, "Where"):
        columns = producer(graph, masking.input[0])
        rows = producer(graph, columns.input[0])
        start, end = rows.input[1:3]
        rows.input[1:3] = [constant(graph, np.int64([0])), insert(graph, rows, "Sub", [end, start])]


@fault("distilgpt2")
def cache_outputs_swapped(graph: GraphProto) -> None:
    """`output_names` lists each value before its key."""
    keys = [one.name for one in graph.output if one.name.endswith(".key")]
    swaps = {key: key.replace(".key", ".value") for key in keys}
    swaps |= {value: key for key, value in swaps.items()}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [swaps.get(name, name) for name in names]


@fault("distilgpt2")
def dropout_in_training_mode(graph: GraphProto) -> None:
    """The dropout on the attention weights, which `functional.dropout` leaves on after `eval()`.

    ONNX Runtime's optimizer removes the nodes, so the outputs change only where it is off.
    """
    settings = [constant(graph, np.float32(0.1)), constant(graph, np.bool_(True))]
    for softmax in nodes(graph, "Softmax"):
        weights = softmax.output[0]
        reader = next(node for node in graph.node if weights in node.input)
        reader.input[0] = insert(graph, reader, "Dropout", [weights, *settings], outputs=2)


FAULTS.append(Fault("batchnorm-in-training-mode", "resnet18", None, export="resnet18-training"))


@fault("resnet18")
def nan_weight(graph: GraphProto) -> None:
    """One element of one convolution, from a checkpoint that had begun to diverge."""
    convolutions = nodes(graph, "Conv")
    overwrite(graph, convolutions[len(convolutions) // 2].input[1], (0, 0, 0, 0), np.nan)


@fault("resnet18")
def relu6_for_relu(graph: GraphProto) -> None:
    """The activation of a mobile network, left in a shared block."""
    bounds = [constant(graph, np.float32(bound)) for bound in (0, 6)]
    for relu in nodes(graph, "Relu"):
        rewrite(relu, "Clip", [relu.input[0], *bounds])


@fault("resnet18")
def pooling_baked_to_one_size(graph: GraphProto) -> None:
    """`avg_pool2d(x, x.shape[2:])` is traced with the 7 by 7 window of a 224 by 224 image."""
    (pooling,) = nodes(graph, "GlobalAveragePool")
    rewrite(pooling, "AveragePool", [pooling.input[0]], kernel_shape=[7, 7], strides=[7, 7])


@fault("resnet18")
def softmax_over_batch(graph: GraphProto) -> None:
    """`softmax(dim=0)`, from code that was written for one image with no batch axis."""
    (softmax,) = nodes(graph, "Softmax")
    rewrite(softmax, "Softmax", [softmax.input[0]], axis=0)


@fault("resnet18")
def tensorflow_padding(graph: GraphProto) -> None:
    """A port pads "same" as TensorFlow does, which shifts each convolution of stride 2 by a pixel."""
    for convolution in nodes(graph, "Conv"):
        attributes = {one.name: helper.get_attribute_value(one) for one in convolution.attribute}
        del attributes["pads"], attributes["dilations"]
        rewrite(convolution, "Conv", list(convolution.input), **attributes, auto_pad="SAME_UPPER")


def ignore_input(graph: GraphProto, name: str, fill: int) -> None:
    reader = next(node for node in graph.node if name in node.input)
    shape, value = insert(graph, reader, "Shape", ["input_ids"]), numpy_helper.from_array(np.int64([fill]))
    filled = insert(graph, reader, "ConstantOfShape", [shape], value=value)
    reader.input[list(reader.input).index(name)] = filled


def bake_into_reshape(graph: GraphProto, axis: int, extent: int) -> None:
    for reshape in nodes(graph, "Reshape"):
        producer(graph, reshape.input[1]).input[axis] = constant(graph, np.int64([extent]))


def nodes(graph: GraphProto, operator: str) -> list[NodeProto]:
    if found := [node for node in graph.node if node.op_type == operator]:
        return found
    raise LookupError(f"The graph has no {operator} node. Export it with fault_models.py.")


def producer(graph: GraphProto, value: str) -> NodeProto:
    return next(node for node in graph.node if value in node.output)


def constant(graph: GraphProto, value: np.ndarray | np.generic) -> str:
    return insert(graph, graph.node[0], "Constant", [], value=numpy_helper.from_array(np.asarray(value)))


def insert(
    graph: GraphProto,
    before: NodeProto,
    operator: str,
    inputs: list[str],
    outputs: int = 1,
    **attributes: object,
) -> str:
    """Returns the name of the new node's first output."""
    name = f"{operator}_{len(graph.node)}"
    results = [f"{name}_output_{number}" for number in range(outputs)]
    index = next(index for index, node in enumerate(graph.node) if node.output == before.output)
    graph.node.insert(index, helper.make_node(operator, inputs, results, name, **attributes))
    return results[0]


def rewrite(node: NodeProto, operator: str, inputs: list[str], **attributes: object) -> None:
    node.CopyFrom(helper.make_node(operator, inputs, node.output, node.name, **attributes))


def overwrite(graph: GraphProto, weight: str, where: int | slice | tuple[int, ...], value: float) -> None:
    tensor = next(one for one in graph.initializer if one.name == weight)
    elements = numpy_helper.to_array(tensor).copy()
    elements[where] = value
    tensor.CopyFrom(numpy_helper.from_array(elements, weight))


def remove_unused(graph: GraphProto) -> None:
    """An exporter leaves no dead node or weight, and one would give the fault away."""
    used = {one.name for one in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    for listed in (graph.initializer, graph.value_info):
        for index in reversed(range(len(listed))):
            if listed[index].name not in used:
                del listed[index]
