"""The Conv2D and Pool2D mappings in the metadata, and their agreement with the graph."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from assay.errors import InvalidModelError
from assay.formats.neataptic.schema import AGAIN, MAX_VALUES, Node, Property, Size, described

CONVOLUTIONS = {"Conv": (1, 2), "QLinearConv": (3, 8)}
"""Where each has its kernel and its bias among its inputs."""
POOLS = ("MaxPool", "AveragePool")
MEND = "Correct the mapping, and export the model again."

_Pad = Annotated[int, Meta(ge=0, le=MAX_VALUES)]
_BINDING_KEYS = ("conv2d_layers", "conv2d_specs", "pool2d_layers", "pool2d_specs")


class Window(Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    kernel_height: Size
    kernel_width: Size
    stride_height: Size
    stride_width: Size
    pad_top: _Pad = 0
    pad_left: _Pad = 0
    pad_bottom: _Pad = 0
    pad_right: _Pad = 0

    def attributes(self) -> dict[str, list[int]]:
        return {
            "kernel_shape": [self.kernel_height, self.kernel_width],
            "strides": [self.stride_height, self.stride_width],
            "pads": [self.pad_top, self.pad_left, self.pad_bottom, self.pad_right],
        }

    def slide(self, height: int, width: int) -> tuple[int, int]:
        return (
            (height + self.pad_top + self.pad_bottom - self.kernel_height) // self.stride_height + 1,
            (width + self.pad_left + self.pad_right - self.kernel_width) // self.stride_width + 1,
        )


class ConvSpec(Window, kw_only=True, frozen=True):
    layer_index: Size
    in_channels: Size
    in_height: Size
    in_width: Size
    out_channels: Size
    out_height: Size
    out_width: Size

    @property
    def image(self) -> tuple[int, int, int]:
        return self.in_channels, self.in_height, self.in_width

    @property
    def kernel(self) -> tuple[int, int, int, int]:
        return self.out_channels, self.in_channels, self.kernel_height, self.kernel_width


class PoolSpec(Window, kw_only=True, frozen=True):
    layer_index: Size = msgspec.field(name="afterLayerIndex")
    type: Literal["MaxPool", "AveragePool"]


_Spec = TypeVar("_Spec", ConvSpec, PoolSpec)


@dataclass(frozen=True)
class Mappings:
    """Each by the name of its node's result."""

    convolutions: dict[str, ConvSpec]
    pools: dict[str, PoolSpec]


def unique_metadata(properties: Sequence[Property], repairs: list[str]) -> dict[str, str]:
    """A key that repeats takes a number, so that no value is lost."""
    values: dict[str, dict[str, None]] = {}
    for one in properties:
        values.setdefault(one.key, {})[one.value] = None
    metadata = {key: next(iter(listed)) for key, listed in values.items()}
    for key, (_, *others) in values.items():
        if others and key in _BINDING_KEYS:
            raise InvalidModelError(f"The metadata has different values for {key}. {AGAIN}")
        metadata |= {f"{key}.{number}": value for number, value in enumerate(others, 2)}
    if len(values) < len(properties):
        repairs.append("made repeated metadata keys unique")
    return metadata


def read_mappings(metadata: Mapping[str, str], nodes: Sequence[Node]) -> Mappings:
    convolutions = [node for node in nodes if node.op_type in CONVOLUTIONS]
    pools = [node for node in nodes if node.op_type in POOLS]
    mappings = Mappings(
        _matched(metadata, "conv2d", ConvSpec, convolutions), _matched(metadata, "pool2d", PoolSpec, pools)
    )
    for spec in mappings.convolutions.values():
        if (size := spec.slide(spec.in_height, spec.in_width)) != (spec.out_height, spec.out_width):
            raise InvalidModelError(
                f"The Conv2D mapping of layer {spec.layer_index} states an output of {spec.out_height}x"
                f"{spec.out_width}, and its input, kernel, strides and pads give {size[0]}x{size[1]}. {MEND}"
            )
    for node in pools:
        if (stated := mappings.pools[node.output[0]].type) != node.op_type:
            raise InvalidModelError(f"pool2d_specs states {stated} for the {node.title}. {MEND}")
    return mappings


def _matched(
    metadata: Mapping[str, str], family: str, kind: type[_Spec], nodes: Sequence[Node]
) -> dict[str, _Spec]:
    key = f"{family}_specs"
    specs: dict[int, _Spec] = {}
    for spec in _listed(metadata, key, kind):
        if specs.setdefault(spec.layer_index, spec) != spec:
            raise InvalidModelError(f"{key} has two mappings for layer {spec.layer_index}. {MEND}")
    matched: dict[str, _Spec] = {}
    for node in nodes:
        number = re.search(r"_l([0-9]+)$", node.name)
        if number is None or int(number[1]) not in specs:
            raise InvalidModelError(f"The metadata has no entry in {key} for the {node.title}. {AGAIN}")
        matched[node.output[0]] = specs[int(number[1])]
        _require_same_window(node, matched[node.output[0]], key)
    if idle := specs.keys() - {spec.layer_index for spec in matched.values()}:
        raise InvalidModelError(f"{key} maps layer {min(idle)}, which has no such node. {AGAIN}")
    listing = f"{family}_layers"
    if listing in metadata and (odd := specs.keys() ^ set(_listed(metadata, listing, int))):
        raise InvalidModelError(f"{listing} and {key} disagree about layer {min(odd)}. {AGAIN}")
    return matched


def _listed(metadata: Mapping[str, str], key: str, kind: Any) -> list[Any]:
    try:
        return msgspec.json.decode(metadata.get(key, "[]"), type=list[kind])
    except msgspec.DecodeError as error:
        raise InvalidModelError(f"The metadata {key} is not usable: {described(error)}. {MEND}") from None
    except RecursionError:
        raise InvalidModelError(f"The metadata {key} nests its values too deeply. {MEND}") from None


def _require_same_window(node: Node, window: Window, key: str) -> None:
    stated = window.attributes()
    found: dict[str, list[int] | None] = {"strides": [1, 1], "pads": [0, 0, 0, 0]}
    found |= {attribute.name: attribute.ints for attribute in node.attributes or ()}
    for name, values in found.items():
        if values != stated.get(name):
            raise InvalidModelError(
                f"The {node.title} has {name} {values}, and {key} states {stated.get(name)}. {MEND}"
            )
    if extras := found.keys() - stated.keys():
        raise InvalidModelError(f"The {node.title} has {min(extras)!r}, which no mapping can state. {AGAIN}")
