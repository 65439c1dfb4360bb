"""What the name of a file, or of an array in one, says about the value that it holds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import PurePosixPath
from typing import Literal

Side = Literal["input", "output"]
Words = tuple[str, ...]

PICKLES = (".pkl", ".pickle", ".pt")
PARQUET = (".parquet", ".pq")
RAW = (".bin", ".raw")
SINGLE_VALUES = (".npy", ".pb", *RAW)
"""Where one value lies there in several of these formats, the first is read."""

_SIDES: dict[str, Side] = {
    **dict.fromkeys(("input", "inputs", "in"), "input"),
    **dict.fromkeys(("output", "outputs", "out"), "output"),
}
_EXPECTATIONS = {"expected", "golden", "reference", "references", "ref", "result", "results"}
# "reference" and "in" are not among these: they also name a speaker's voice and a layer.
_OF_SAMPLES = {"input", "inputs", "output", "outputs", "expected", "golden", "io"}
_OF_SAMPLES |= {"sample", "samples", "test", "example", "examples"}
_FILLERS = {"data", "tensor", "set", "case", "image", "img", "dummy", "onnx", "ort", "torch", "pytorch", "tf"}
_KNOWN = _SIDES.keys() | _EXPECTATIONS | _OF_SAMPLES | _FILLERS
_OF_WEIGHTS = {"weight", "weights", "bias", "biases", "params", "parameters", "checkpoint", "ckpt", "voices"}
_MOST_WORDS = 16


@dataclass(frozen=True)
class Label:
    """`input_1.pb` gives a side and a number, and may be a port's name as well."""

    port: str | None = None
    side: Side | None = None
    number: int | None = None
    example: Words = ()
    """The words that tell its example from others, such as `cat` in `cat_input.npy`."""

    @property
    def says_anything(self) -> bool:
        return self.port is not None or self.side is not None


def words_of(text: str) -> Words:
    found = re.findall(r"[0-9]+|[^\W\d_]+", text.lower())
    return tuple((word.lstrip("0") or "0") if word.isdigit() else word for word in found)


def after(start: Words, words: Words) -> Words:
    return words[len(start) :] if words[: len(start)] == start else words


def stem_of(path: str) -> str:
    return PurePosixPath(path).stem


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def may_be_sample(name: str, model: str = "") -> bool:
    """By its name alone, which may begin with the stem of a `model`. JSON shows by its content."""
    words, suffix = words_of(stem_of(name)), suffix_of(name)
    rest = after(words_of(model), words)
    if is_named_as_weights(rest):
        return False
    if suffix in (".pb", *RAW):  # Other tools keep a whole model, or its weights, under such a name.
        return rest not in ((), ("onnx",), ("onnx", "data")) and rest[-1] != "model"
    return suffix in (".npz", ".npy", *PARQUET) or (suffix in PICKLES and is_named_as_sample(rest))


def is_named_as_weights(words: Words) -> bool:
    return not _OF_WEIGHTS.isdisjoint(words)


def is_named_as_sample(words: Words) -> bool:
    """Such as `io` and `test_input_0`, and unlike `test_embeddings` and `conv1_output`."""
    return not _OF_SAMPLES.isdisjoint(words) and all(word in _KNOWN or word.isdigit() for word in words)


def hints_at_sample(words: Words) -> bool:
    return not _OF_SAMPLES.isdisjoint(words) or words[:1] == ("data",)


def side_in(words: Words) -> Side | None:
    sides = {_SIDES[word] for word in words if word in _SIDES}
    if not sides and not _EXPECTATIONS.isdisjoint(words):
        return "output"
    return sides.pop() if len(sides) == 1 else None


def example_in(words: Words) -> Words:
    return tuple(word for word in words if word not in _KNOWN)


def ports_by_words(names: Iterable[str]) -> dict[Words, str]:
    """A file cannot be named `/head/out:0`, so only the letters and digits of a port's name count."""
    spelled: dict[Words, set[str]] = {}
    for name in names:
        spelled.setdefault(words_of(name), set()).add(name)
    return {words: alike.pop() for words, alike in spelled.items() if words and len(alike) == 1}


def label_of(words: Words, ports: Mapping[Words, str]) -> Label:
    by_side = _by_side(words)
    if words in ports:
        return Label(ports[words], by_side.side, by_side.number)
    return by_side if by_side.number is not None else _by_port(words, ports) or by_side


def _by_side(words: Words) -> Label:
    """`input`, `expected_output_1`, `cat_input`. A word after the side, as in `input_scale`, names more."""
    side = side_in(words)
    marks = (_SIDES.keys() & words) or (_EXPECTATIONS & {*words})
    if side is None:
        return Label()
    cut = min(map(words.index, marks))
    before, after = example_in(words[:cut]), example_in(words[cut:])
    is_of_a_layer = words[cut] in ("in", "out") and not all(word.isdigit() for word in before)
    if is_of_a_layer or len(after) > 1 or not all(re.fullmatch("[0-9]{1,9}", word) for word in after):
        return Label()
    return Label(None, side, int(after[0]) if after else None, before)


def _by_port(words: Words, ports: Mapping[Words, str]) -> Label | None:
    """`x_0`, `input_x`, `y_expected`. With no side, `x_test` is more likely a data set with labels."""
    spans = combinations(range(min(len(words), _MOST_WORDS) + 1), 2)
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        name, others = words[start:end], words[:start] + words[end:]
        if name in ports and not "".join(name).isdigit():
            numbers = example_in(others)
            if all(word.isdigit() for word in numbers) and (numbers == others or side_in(words)):
                return Label(ports[name], example=numbers)
    return None
