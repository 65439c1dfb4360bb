"""Files of one value each: ONNX's messages, numpy's npy, and raw bytes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.onnx_file import MAX_FILE_BYTES, OnnxModel
from assay.formats.samples import names
from assay.formats.samples.matching import Extents, Saved, port_names, reading
from assay.formats.tensor_files import read_npy
from assay.formats.tensor_protos import parse_value, stated_name
from assay.formats.values import Array, Value, describe_type

_AS_NPY = "Save it with numpy.save, which keeps the type and the shape."


def saved_in_files(folder: Path, paths: Sequence[str], model: OnnxModel) -> list[Saved]:
    graph, ports = model.proto.graph, names.ports_by_words(port_names(model))
    sides = {"input": {one.name for one in graph.input}, "output": {one.name for one in graph.output}}
    values = []
    for path in paths:
        label = names.label_of(names.words_of(names.stem_of(path)), ports)
        if names.suffix_of(path) != ".pb":
            values.append(Saved(path, None, label, partial(_read_array, folder / path)))
            continue
        with reading(path):
            data = _message_in(folder / path)
        if label.side and (label.number is not None or label.port is None):
            stated = stated_name(data)
            label = replace(label, port=stated if stated in sides[label.side] else None)
        values.append(Saved(path, None, label, partial(_parse, data)))
    return values


def _message_in(file: Path) -> bytes:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidModelError("It is over protobuf's limit of 2 GiB. Use a samples.npz file.")
    impostors.refuse_placeholder(file, "It")
    return file.read_bytes()


def _parse(data: bytes, declared: onnx.TypeProto, _extents: Extents) -> Value:
    return parse_value(data, declared)[1]


def _read_array(path: Path, declared: onnx.TypeProto, extents: Extents) -> Array:
    impostors.refuse_placeholder(path, "It")
    with path.open("rb") as file:
        is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        file.seek(0)
        if is_npy or path.suffix.lower() == ".npy":
            return read_npy(file, path.stat().st_size)
        return _from_raw(bytearray(file.read()), declared, extents)


def _from_raw(data: bytearray, declared: onnx.TypeProto, extents: Extents) -> Array:
    """The size of the file can settle one open axis."""
    tensor, kind = declared.tensor_type, describe_type(declared)
    is_plain = tensor.elem_type in onnx.helper.get_all_tensor_dtypes() and tensor.HasField("shape")
    if not is_plain or (dtype := onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).hasobject:
        raise InvalidModelError(
            f"Raw bytes need numbers of a known shape, and its port has {kind}. {_AS_NPY}"
        )
    shape = [dim.dim_value if dim.dim_value > 0 else extents.get(dim.dim_param) for dim in tensor.shape.dim]
    step = dtype.itemsize * math.prod(extent for extent in shape if extent is not None)
    if not step or len(data) % step or (None not in shape and len(data) != step):
        raise InvalidModelError(f"Its {len(data):,} bytes do not make the {kind} of its port. {_AS_NPY}")
    if shape.count(None) > 1 and len(data) != step:
        raise InvalidModelError(f"Its {len(data):,} bytes make {kind} in more than one way. {_AS_NPY}")
    return np.frombuffer(data, dtype).reshape([len(data) // step if one is None else one for one in shape])
