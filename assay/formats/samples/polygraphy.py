"""The JSON that `polygraphy run` writes for `--save-inputs` and `--save-outputs`."""

import base64
import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples.matching import Saved, port_names, reading
from assay.formats.samples.names import Label, Side
from assay.formats.tensor_files import read_npy, read_npz
from assay.formats.values import Array
from assay.text import decode_text, some

HEAD_BYTES = 4096
FIRST_ITERATION_FILE = "0000000000.json"

_ITERATION_FILE = re.compile(r"[0-9]{10}\.json")
# The key that names an object's class comes last, unless a formatter has sorted the keys.
_OPENING = r'\{\s*(?:"[^"]*"\s*:\s*"[^"]*"\s*,\s*)?'
_OUTPUTS = re.compile(rf'\s*{_OPENING}"lst"\s*:\s*\[\s*\[\s*"')
# An npy or a zip file, in base64 or, as older releases have it, in Latin-1.
_PAYLOAD = r'"(?:array|tensor)"\s*:\s*"(?:k05VTVBZ|UEsDB|(?:\\u0093|\x93)NUMPY|PK\\u0003)'
_INPUTS = re.compile(rf'\s*(?:\[\s*)?\{{\s*"(?:[^"\\]|\\.)*"\s*:\s*{_OPENING}{_PAYLOAD}')


class _Array(Struct):
    array: str | None = None
    tensor: str | None = None


class _LazyArray(Struct):
    values: _Array


class _Iteration(Struct):
    outputs: dict[str, _LazyArray]


class _RunResults(Struct):
    lst: list[tuple[str, list[Raw]]]


def side_of(head: bytes) -> Side | None:
    """Which of the two a file is, by its first bytes."""
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head[:HEAD_BYTES].decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return "output" if _OUTPUTS.match(text) else "input" if _INPUTS.match(text) else None


def is_iteration_file(name: str) -> bool:
    """Given a folder to save in, Polygraphy writes one such file for each iteration."""
    return _ITERATION_FILE.fullmatch(name) is not None


def count_iterations(folder: Path, path: str) -> tuple[Side, int]:
    with reading(path), _decoding():
        side, runners = _iterations_in(folder / path)
    return side, min(map(len, runners.values()), default=0)


def saved_in_json(folder: Path, path: str, iteration: int, model: OnnxModel) -> list[Saved]:
    with reading(path), _decoding():
        side, runners = _iterations_in(folder / path)
        place = 0 if is_iteration_file(Path(path).name) else iteration
        first, *others = (_arrays_in(side, iterations[place]) for iterations in runners.values())
        if any(other != first for other in others):
            raise InvalidModelError(
                f"It holds differing outputs of the runners {some(runners)}. Save those of the one to trust."
            )
    ports = port_names(model)
    return [
        Saved(path, name, Label(name if name in ports else None), partial(_decoded, array))
        for name, array in first.items()
    ]


def _iterations_in(path: Path) -> tuple[Side, dict[str, list[Raw]]]:
    """By runner. Beside another runner, TensorRT is what was being tested."""
    data = path.read_bytes()
    text = decode_text(data)
    if side_of(data) != "output":
        is_list = text.lstrip().startswith("[")
        return "input", {"": msgspec.json.decode(text, type=list[Raw]) if is_list else [Raw(text)]}
    runners = dict(msgspec.json.decode(text, type=_RunResults).lst)
    return "output", {name: one for name, one in runners.items() if not name.startswith("trt-")} or runners


def _arrays_in(side: Side, iteration: Raw) -> dict[str, _Array]:
    if side == "input":
        return msgspec.json.decode(iteration, type=dict[str, _Array])
    outputs = msgspec.json.decode(iteration, type=_Iteration).outputs
    return {name: lazy.values for name, lazy in outputs.items()}


def _decoded(saved: _Array, *_: object) -> Array:
    if saved.array is None:
        raise InvalidModelError(
            "It holds Torch tensors, which are pickled and so refused. Save numpy arrays."
        )
    with _decoding():
        is_base64 = saved.array.startswith(("k05V", "UEsD"))
        data = base64.b64decode(saved.array, validate=True) if is_base64 else saved.array.encode("latin-1")
        if data.startswith(b"PK"):
            (array,) = read_npz(io.BytesIO(data)).values()
            return array
    return read_npy(io.BytesIO(data), len(data))


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise InvalidModelError(f"It is not as Polygraphy writes it: {error}. Save it again.") from None
    except (ValueError, IndexError, RecursionError):
        raise InvalidModelError("It is corrupt, or not as Polygraphy writes it. Save it again.") from None
