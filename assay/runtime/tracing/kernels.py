"""Run one node of a model on given values, as a model of that node alone.

Weights are fed like any other input, so nodes that differ only in names, weights or extents share a session.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial

import numpy as np
import onnx
from onnx import helper

from assay.errors import AssayError, InvalidModelError
from assay.formats.external_data import is_external
from assay.formats.onnx_file import OnnxModel
from assay.formats.safetensors_file import dense_array
from assay.formats.tensor_protos import array_from_proto, proto_from_array
from assay.formats.values import Array, Value, tensors_of
from assay.onnx_walk import SEEDED, all_nodes, all_tensors, label, node_inputs, subgraphs_of
from assay.runtime.engines import Session, load
from assay.runtime.sandbox.heap import Heap
from assay.runtime.target import Target
from assay.runtime.tracing.names import DEFAULT_DOMAIN, call_key, domain_name, function_key, opsets_of
from assay.runtime.tracing.value_types import EmptySequence, element_of, type_key, type_of

Values = Mapping[str, Value]

_MOST_SESSIONS = 256
_TAKE_OPTIONALS = frozenset({"OptionalGetElement", "OptionalHasElement"})
_MAY_DRAW = SEEDED | {"Dropout"}
_LITERALS = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


class Kernels:
    """ONNX Runtime's kernels for the nodes of one model. An `OnnxModel` brings its external data."""

    def __init__(
        self,
        model: onnx.ModelProto | OnnxModel,
        target: Target = Target(),  # noqa: B008
        spare_bytes: int = 0,
    ) -> None:
        self.target = target
        self.read: Callable[[onnx.TensorProto], Array] = (
            model.array if isinstance(model, OnnxModel) else array_from_proto
        )
        self._model = proto = model.proto if isinstance(model, OnnxModel) else model
        self._opsets = opsets_of(proto) or {DEFAULT_DOMAIN: 1}
        self._functions = {function_key(function): function for function in proto.functions}
        self._declared = {
            info.name: info.type
            for info in (*proto.graph.value_info, *proto.graph.output, *proto.graph.input)
            if info.type.WhichOneof("value") not in (None, "tensor_type")
        }
        self._sessions: OrderedDict[Hashable, Session] = OrderedDict()
        self._drawing: dict[Hashable, Session] = {}
        self._need_extents: set[Hashable] = set()
        self._heap = Heap(spare_bytes)

    def run(
        self,
        node: onnx.NodeProto,
        values: Values,
        *,
        opsets: Mapping[str, int] | None = None,
        private: bool = False,
    ) -> dict[str, Value]:
        """A node's outputs by name. `values` holds its inputs, and whatever its subgraphs capture.

        Control flow and calls of local functions run whole. With `private`, an error quotes no value.
        """
        return self.prepare(node, values, opsets=opsets, private=private)()

    def prepare(
        self,
        node: onnx.NodeProto,
        values: Values,
        *,
        opsets: Mapping[str, int] | None = None,
        private: bool = False,
    ) -> Callable[[], dict[str, Value]]:
        """`run` in two steps, so that the second can be timed without the making of a session."""
        if call_key(node) == (DEFAULT_DOMAIN, "Constant", "") and node.output:
            return partial(dict, {node.output[0]: self._constant(node)})
        names, results = node_inputs(node), list(filter(None, node.output))
        require_inputs(node, names, values)
        if not results:
            return dict
        # A subgraph knows what it captures by name, so the names around it must stay.
        keeps_names = any(subgraphs_of(node.attribute))
        aliases = {name: name if keeps_names else f"v{n}" for n, name in enumerate([*names, *results])}
        alone = onnx.NodeProto(  # It has no name, since its session serves every node like it.
            domain="" if node.domain == DEFAULT_DOMAIN else node.domain,
            op_type=node.op_type,
            overload=node.overload,
            input=[name and aliases[name] for name in node.input],
            output=[name and aliases[name] for name in node.output],
            attribute=node.attribute,
        )
        feeds, opsets = {aliases[name]: values[name] for name in names}, opsets or self._opsets
        declared = {aliases[name]: self._declared[name] for name in names if name in self._declared}
        key = (alone.SerializeToString(), *map(type_key, feeds.values()), *opsets.items())
        key += tuple(kind.SerializeToString() for kind in declared.values())
        self._heap.trim_when_due()
        try:
            session = self._fitting(key, node, alone, feeds, declared, opsets)
        except AssayError as error:
            raise _about(node, error) from None

        def call() -> dict[str, Value]:
            try:
                outputs = session.run(feeds, private=private)
            except AssayError as error:
                raise _about(node, error) from None
            self._heap.note(tensors_of(outputs))
            return {name: _typed(outputs[aliases[name]], node, feeds) for name in results}

        return call

    def reseed(self) -> None:
        """Have random operators start again. Each takes its seed from its place in the order of first use."""
        self._drawing.clear()

    def start(self, model: onnx.ModelProto) -> Session:
        # An arena would keep each session's largest tensors for as long as the session is cached.
        return load(model.SerializeToString(), self.target, arena=False)

    def _fitting(
        self,
        key: Hashable,
        node: onnx.NodeProto,
        alone: onnx.NodeProto,
        feeds: Values,
        declared: Mapping[str, onnx.TypeProto],
        opsets: Mapping[str, int],
    ) -> Session:
        """A session for any extents. Some operators load only when they know them, as Resize its sizes."""
        if key not in self._need_extents:
            try:
                return self._session(
                    key, node, alone, partial(self._model_of, alone, feeds, declared, opsets)
                )
            except AssayError:
                self._need_extents.add(key)
        exact = {
            name: helper.make_tensor_type_proto(element_of(value), value.shape)
            for name, value in feeds.items()
            if isinstance(value, np.ndarray)
        }
        key = (key, *(kind.SerializeToString() for kind in exact.values()))
        return self._session(
            key, node, alone, partial(self._model_of, alone, feeds, {**exact, **declared}, opsets)
        )

    def _session(
        self, key: Hashable, node: onnx.NodeProto, alone: onnx.NodeProto, build: Callable[[], onnx.ModelProto]
    ) -> Session:
        if node.op_type in _MAY_DRAW and not alone.domain:
            # A session holds its generator, and sessions with one seed would all draw the same numbers.
            key = (key, *node.output)
            if key not in self._drawing:
                if node.op_type in SEEDED and all(one.name != "seed" for one in alone.attribute):
                    alone.attribute.append(helper.make_attribute("seed", len(self._drawing) + 1.0))
                self._drawing[key] = self.start(build())
            return self._drawing[key]
        if key not in self._sessions:
            self._sessions[key] = self.start(build())
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.popitem(last=False)
        self._sessions.move_to_end(key)
        return self._sessions[key]

    def _model_of(
        self,
        node: onnx.NodeProto,
        feeds: Values,
        declared: Mapping[str, onnx.TypeProto],
        opsets: Mapping[str, int],
    ) -> onnx.ModelProto:
        model = onnx.ModelProto(ir_version=self._model.ir_version)
        model.graph.name = "node"
        model.graph.node.append(node)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        for domain, version in opsets.items():
            model.opset_import.add(domain="" if domain == DEFAULT_DOMAIN else domain, version=version)
        inner = list(all_nodes(model))
        optionals = {name for one in inner if one.op_type in _TAKE_OPTIONALS for name in one.input}
        element = next(filter(None, map(element_of, feeds.values())), onnx.TensorProto.FLOAT)
        for name, value in feeds.items():
            kind = declared.get(name) or type_of(value, element)
            if name in optionals and not kind.HasField("optional_type"):
                kind = helper.make_optional_type_proto(kind)
            model.graph.input.append(helper.make_value_info(name, kind))
        if any(call_key(one) in self._functions for one in inner):
            model.functions.extend(self._model.functions)
        for tensor in filter(is_external, all_tensors(model)):
            tensor.CopyFrom(proto_from_array(self.read(tensor), tensor.name))
        return model

    def _constant(self, node: onnx.NodeProto) -> Array:
        """Reading it is far cheaper than a session, and exporters write hundreds."""
        for attribute in node.attribute:
            if attribute.HasField("t"):
                return self.read(attribute.t)
            if attribute.HasField("sparse_tensor"):
                return dense_array(attribute.sparse_tensor)
            if dtype := _LITERALS.get(attribute.name.removesuffix("s")):
                literal = np.array(helper.get_attribute_value(attribute), dtype)
                if dtype is not object:
                    return literal
                texts = [text.decode(errors="replace") for text in literal.flat]
                return np.array(texts, object).reshape(literal.shape)
        raise InvalidModelError(f"The Constant node {label(node)!r} has no value. Mend the export.")


def require_inputs(node: onnx.NodeProto, names: list[str], values: Values) -> None:
    for name in names:
        if name not in values:
            raise InvalidModelError(
                f"The node {label(node)!r} reads {name!r}, which is not given and which no earlier node "
                "produces. Supply it, or mend the export."
            )


def _about(node: onnx.NodeProto, error: AssayError) -> AssayError:
    operator = f"{node.domain}.{node.op_type}" if domain_name(node.domain) != DEFAULT_DOMAIN else node.op_type
    return type(error)(f"At the {operator} node {label(node)!r}: {error}")


def _typed(result: Value, node: onnx.NodeProto, feeds: Values) -> Value:
    """An empty sequence, with the element type that its operator gives it."""
    if not isinstance(result, list) or result or any(subgraphs_of(node.attribute)):
        return result
    if node.op_type == "SequenceEmpty":
        stated = (one.i for one in node.attribute if one.name == "dtype")
        return EmptySequence(next(stated, onnx.TensorProto.FLOAT))
    return EmptySequence(element_of(next(iter(feeds.values()), None)))
