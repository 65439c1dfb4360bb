"""A small table of a model's digests, which says what changed once the model itself is gone.

A digest gives away a value that can be guessed. Such a tensor is listed by its type and shape alone.
"""

import math
import zlib
from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import onnx
from msgspec import Struct

from assay.fidelity.locate.digests import Digests, digest_of
from assay.fidelity.locate.findings import MOST_NAMES
from assay.fidelity.results import Located
from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import stored_tensor
from assay.formats.values import Array
from assay.onnx_walk import subgraphs_of, within
from assay.runtime.inputs.generators import uniform
from assay.runtime.randomness import seed_random_operators
from assay.text import some

# About seven trained float32 numbers.
_UNGUESSABLE_BYTES = 30
_LEAST_VARIETY = 16
# Deflate spells each of them at least once, and no code spells this many in fewer bytes than the above.
_AMPLE_VARIETY = 48
_WINDOW = 2048
# A smaller constant is a setting of its node, such as a shape or the score of a mask.
_LEAST_ELEMENTS = 8
_WIDTH = 1024
_ROUNDING = 2e-3
_SETTINGS = frozenset({"axis", "axes", "perm", "to", "keepdims", "epsilon", "block_size", "bits"})


class DigestTable(Struct, frozen=True, kw_only=True):
    weights: dict[str, str]
    """By name."""
    nodes: list[str]
    """Of each node's operator, attributes and wiring."""
    public: bool
    """Whether even the values that can be guessed were digested."""
    directions: dict[str, list[float]] = {}
    """Of each large float32 weight, by name: four sums that tell a change from rounding."""


def table_of(model: OnnxModel, *, public: bool) -> DigestTable:
    index = _seeded_index(model)
    digester = _Digester(index, public)
    weights = {name: digest for name in index.weights if (digest := digester.weight(name))}
    directions = {name: found for name in weights if (found := digester.direction(name))}
    nodes = sorted(map(digester.step, index.steps))
    return DigestTable(weights=weights, nodes=nodes, public=public, directions=directions)


def rewritten_weights(old: DigestTable, model: OnnxModel, *, by_any_bit: bool) -> list[str]:
    """Those with other values that a node reads as it did. Without `by_any_bit`, rounding is no change."""
    index = _seeded_index(model)
    digester, known = _Digester(index, old.public), set(old.nodes)
    now = {name: digester.weight(name) for name in index.weights}
    # Exporters number their weights, so a name can pass to another weight.
    kept = {digest for digest in now.values() if digest.isalnum()}
    gone = {name for name, digest in old.weights.items() if name in now and digest not in kept}
    readers = (step for step in index.steps if gone.intersection(step.reads) and digester.step(step) in known)
    changed = []
    for name in dict.fromkeys(name for step in readers for name in step.reads if name in gone):
        tensor = tensor_of(index.weights[name])
        if now[name] == old.weights[name] or tensor is None or math.prod(tensor.dims) < _LEAST_ELEMENTS:
            continue
        before, after = old.directions.get(name), digester.direction(name)
        if by_any_bit or (before and (not after or math.dist(before, after) > _ROUNDING)):
            changed.append(name)
    return changed


def changes_since(old: DigestTable, model: OnnxModel) -> Located | None:
    """The first node that is new or reads a changed weight."""
    index = _seeded_index(model)
    digester, known = _Digester(index, old.public), set(old.nodes)
    weights: dict[str, None] = {}
    steps = []
    for step in sorted(index.steps, key=lambda one: one.position):
        read = [name for name in step.reads if name in index.weights]
        changed = [name for name in read if digester.weight(name) != old.weights.get(name, "")]
        weights |= dict.fromkeys(changed)
        if changed or digester.step(step) not in known:
            steps.append(step)
    if not steps:
        return None
    first = steps[0]
    node = f"{first.label!r} ({first.node.op_type})"
    message = (
        f"The first of {len(steps):,} changed nodes is {node}." if steps[1:] else f"The node {node} changed."
    )
    return Located(
        node=first.label,
        op_type=first.node.op_type,
        kind="changed",
        against="accepted",
        message=message + (f" Changed weights: {some(map(repr, weights), 3)}." if weights else ""),
        output=first.writes[0],
        depth=first.depth,
        aligned=round(1 - len(steps) / len(index.steps), 4),
        changed_weights=tuple(weights)[:MOST_NAMES],
        changed_nodes=tuple(step.label for step in steps[:MOST_NAMES]),
    )


def _seeded_index(model: OnnxModel) -> GraphIndex:
    """Stored tables hold the digests of random operators with their seeds. This adds them in place."""
    seed_random_operators(model)
    return GraphIndex(model)


class _Digester:
    def __init__(self, index: GraphIndex, public: bool) -> None:
        self._index, self._public, self._digests = index, public, Digests(index)

    def weight(self, name: str) -> str:
        """Empty for a Constant node that can be guessed, of which exporters write thousands."""
        weight = self._index.weights[name]
        tensor = tensor_of(weight)
        if isinstance(weight, onnx.NodeProto) and tensor is None:
            is_safe = self._public or any(map(_has_unguessable_numbers, weight.attribute))
        else:
            is_safe = self._is_safe(weight.values if isinstance(weight, onnx.SparseTensorProto) else tensor)
        if is_safe:
            return self._digests.weight(name)[:8].hex()
        return f"{weight.data_type}{list(weight.dims)}" if isinstance(weight, onnx.TensorProto) else ""

    def direction(self, name: str) -> list[float] | None:
        tensor = tensor_of(self._index.weights[name])
        if tensor is None or tensor.data_type != onnx.TensorProto.FLOAT or math.prod(tensor.dims) < _WIDTH:
            return None
        return (
            _direction(stored_tensor(self._index.model, tensor).chunks()) if self._is_safe(tensor) else None
        )

    def step(self, step: Step) -> str:
        if self._public:
            parts: list[bytes | str] = [
                self._digests.operator(step.node),
                *step.node.input,
                *step.node.output,
            ]
            return digest_of(parts)[:5].hex()
        inner = [one for outer in self._digests.inner_nodes(step.node) for one in within(outer)]
        return digest_of(part for node in (step.node, *inner) for part in self._safe_parts(node))[:5].hex()

    def _safe_parts(self, node: onnx.NodeProto) -> Iterator[bytes | str]:
        yield from (node.domain, node.op_type, *node.input, *node.output)
        is_standard = node.domain in ("", "ai.onnx") and node.op_type not in ("Constant", "TfIdfVectorizer")
        for attribute in sorted(node.attribute, key=lambda one: one.name):
            yield attribute.name
            bodies = list(subgraphs_of([attribute]))
            if attribute.HasField("t") or bodies:
                tensors = [one for body in bodies for one in body.initializer] if bodies else [attribute.t]
                yield from (self._digests.tensor(one) for one in tensors if self._is_safe(one))
                continue
            # The attributes of other operators may be what the model has learned.
            if is_standard or attribute.name in _SETTINGS or _has_unguessable_numbers(attribute):
                yield attribute.SerializeToString()

    def _is_safe(self, tensor: onnx.TensorProto | None) -> bool:
        if self._public or tensor is None or 0 < len(tensor.raw_data) < _LEAST_VARIETY:
            return self._public
        chunks = stored_tensor(self._index.model, tensor).chunks()
        return any(_is_unguessable(bytes(chunk)) for chunk in chunks)


def _direction(chunks: Iterable[bytes]) -> list[float] | None:
    """Four random sums of a weight's elements, over its norm. They move by about its relative change."""
    across, sums, power, rest = _random((_WIDTH, 4), seed=0), [], 0.0, np.zeros(0, np.float32)
    with np.errstate(all="ignore"):
        for chunk in chunks:
            values = np.frombuffer(chunk, "<f4")
            values = np.concatenate([rest, values]) if rest.size else values
            rows, rest = np.split(values, [values.size - values.size % _WIDTH])
            sums.append(rows.reshape(-1, _WIDTH) @ across)
            power += float(np.vdot(rows, rows))
        sums.append(rest[None] @ across[: rest.size])
        by_row = np.concatenate(sums).astype(np.float64)
        found = (
            3 * (by_row * _random(by_row.shape, seed=1)).sum(axis=0) / np.sqrt(power + np.vdot(rest, rest))
        )
    return [round(number, 5) for number in found.tolist()] if np.isfinite(found).all() else None


@lru_cache(maxsize=16)
def _random(shape: tuple[int, ...], seed: int) -> Array:
    return uniform(shape, np.dtype(np.float32), seed=seed, lower=-1, upper=1)


def _has_unguessable_numbers(attribute: onnx.AttributeProto) -> bool:
    return _is_unguessable(array("f", attribute.floats).tobytes())


def _is_unguessable(data: bytes) -> bool:
    """Whether some stretch of it is too irregular to be found by trying."""
    windows = (data[start : start + _WINDOW] for start in range(0, len(data), max(_WINDOW, len(data) // 16)))
    return any(map(_is_irregular, windows))


def _is_irregular(window: bytes) -> bool:
    if len(set(window[: 4 * _AMPLE_VARIETY])) >= _AMPLE_VARIETY:
        return True
    return len(set(window)) >= _LEAST_VARIETY and len(zlib.compress(window, wbits=-10)) >= _UNGUESSABLE_BYTES
