"""Tell from names, and from the arrays that an npz file lists, which files may be samples of a model.

Nothing is read whole here, so an unrelated file costs no download. `trial.py` then reads those proposed.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from assay.errors import InvalidModelError, OutsideFaultError
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import names, polygraphy
from assay.formats.samples.matching import port_names, reading
from assay.formats.samples.names import Label, Side, Words
from assay.formats.samples.npz import is_position, labels_in
from assay.formats.samples.sets import in_number_order
from assay.formats.tensor_files import npz_sizes
from assay.text import some

MAX_FOUND_BYTES = 128 * 2**20
MAX_FOUND_EXAMPLES = 100
_MOST_OPENED = 2 * (MAX_FOUND_EXAMPLES + 1)


@dataclass(frozen=True)
class Beside:
    """The files beside a model whose names do not rule them out."""

    stem: str
    """That of the model's file, with which their names may begin."""
    sizes: Mapping[str, int]
    """By path from the model's folder."""
    open: Callable[[str], IO[bytes]]

    def words_of(self, path: str) -> Words:
        words = names.words_of(names.stem_of(path))
        return words if names.is_named_as_sample(words) else names.after(names.words_of(self.stem), words)


class Note(NamedTuple):
    """Why some files are not used, or not in full."""

    files: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Proposal:
    """Files that may be one example, or one side of it. Polygraphy's may be several."""

    files: tuple[str, ...]
    sides: frozenset[Side]
    example: Words
    size: int
    is_meant: bool
    """Their names or their format show that someone saved them as samples."""
    is_related: bool
    """They are that, or name a port, or are named as a pair. It is worth a word if they do not fit."""
    iteration: int | None = None

    def joined(self, other: "Proposal") -> "Proposal":
        return replace(
            self,
            files=self.files + other.files,
            sides=self.sides | other.sides,
            size=self.size + other.size,
            is_meant=self.is_meant and other.is_meant,
            is_related=self.is_related or other.is_related,
        )


def search(model: OnnxModel, beside: Beside) -> tuple[list[Proposal], list[Note]]:
    paths, notes = sorted(beside.sizes, key=in_number_order), list[Note]()
    parts = [*_single_values(model, beside, paths), *_polygraphy_files(beside, paths)]
    archives = [path for path in paths if names.suffix_of(path) == ".npz"]
    for path in sorted(archives, key=lambda path: _urgency(beside.words_of(path)))[:_MOST_OPENED]:
        is_meant = names.is_named_as_sample(beside.words_of(path))
        try:
            parts += _npz_file(model, beside, path)
        except InvalidModelError as error:
            notes += [Note((path,), str(error))] if is_meant else []
        except OutsideFaultError as error:
            if is_meant:
                raise
            notes.append(Note((path,), f"Nothing shows whether {path} is a sample. {error}"))
    proposals, unpaired = _paired(parts, needs_inputs=bool(model.required_inputs))
    notes += unpaired
    for large in (one for one in proposals if one.size > MAX_FOUND_BYTES and one.is_related):
        cause = f"is over the limit of {MAX_FOUND_BYTES >> 20} MiB for a file that is not declared a sample"
        notes.append(Note(large.files, f"{large.files[0]} {cause}. To run it, save it as samples.npz."))
    return [one for one in proposals if one.size <= MAX_FOUND_BYTES], notes


def _urgency(words: Words) -> tuple[bool, list[str]]:
    """Should there be too many files to open, those named as samples come first, and pairs stay together."""
    return not names.hints_at_sample(words), in_number_order(" ".join(names.example_in(words)))


def _side_of(label: Label, model: OnnxModel) -> Side | None:
    """An input that has a default is a weight, so its name shows no sample."""
    if label.port is None:
        return label.side
    if any(port.name == label.port for port in model.required_inputs):
        return "input"
    return "output" if any(port.name == label.port for port in model.proto.graph.output) else None


def _npz_file(model: OnnxModel, beside: Beside, path: str) -> list[Proposal]:
    with reading(path), beside.open(path) as file:
        sizes = npz_sizes(file)
    words, labels = beside.words_of(path), labels_in(path, sizes, model)
    if not names.hints_at_sample(words):  # Lists of weights are saved by position too.
        labels = {key: label for key, label in labels.items() if not is_position(key)}
    sides = {key: side for key, label in labels.items() if (side := _side_of(label, model))}
    size = max(beside.sizes[path], sum(sizes[key] for key, label in labels.items() if label.says_anything))
    is_meant = names.is_named_as_sample(words)
    is_related = is_meant or any(labels[key].port for key in sides)
    found = Proposal((path,), frozenset(sides.values()), names.example_in(words), size, is_meant, is_related)
    return [found] if sides else []


def _polygraphy_files(beside: Beside, paths: Iterable[str]) -> Iterator[Proposal]:
    saved = defaultdict[str, list[str]](list)
    for path in (path for path in paths if names.suffix_of(path) == ".json"):
        saved[path.partition("/")[0]].append(path)
    for name, files in saved.items():
        with beside.open(files[0]) as file:
            side = polygraphy.side_of(file.read(polygraphy.HEAD_BYTES))
        example, size = names.example_in(beside.words_of(name)), max(beside.sizes[path] for path in files)
        if side:
            yield Proposal(
                tuple(files[: MAX_FOUND_EXAMPLES + 1]), frozenset([side]), example, size, True, True
            )


def _single_values(model: OnnxModel, beside: Beside, paths: list[str]) -> Iterator[Proposal]:
    ports, own = names.ports_by_words(port_names(model)), names.words_of(beside.stem)
    best = {
        path.rpartition(".")[0]: path
        for suffix in reversed(names.SINGLE_VALUES)
        for path in paths
        if names.suffix_of(path) == suffix
    }
    groups = defaultdict[Words, dict[str, Label]](dict)
    for path in sorted(best.values(), key=in_number_order):
        label = names.label_of(names.words_of(names.stem_of(path)), ports)
        if _side_of(label, model):
            example = names.after(names.example_in(own), label.example)
            groups[(*filter(None, [path.rpartition("/")[0]]), *example)][path] = label
    for example, labels in groups.items():
        is_series = _numbers_count_examples(list(labels.values()), model)
        parts: dict[tuple[Side, int | None], Proposal] = {}
        for path, label in labels.items():
            side, number = _side_of(label, model) or "input", label.number if is_series else None
            key = example if number is None else (*example, str(number))
            is_meant = names.is_named_as_sample(beside.words_of(path))
            is_related = is_meant or label.port is not None
            part = Proposal((path,), frozenset([side]), key, beside.sizes[path], is_meant, is_related, number)
            parts[side, number] = parts[side, number].joined(part) if (side, number) in parts else part
        yield from parts.values()


def _numbers_count_examples(labels: list[Label], model: OnnxModel) -> bool:
    """As `input_0` and `input_1` do beside a model of one input and one output."""
    inputs = [label for label in labels if _side_of(label, model) == "input"]
    has_one_output = len(model.proto.graph.output) == 1 or len(inputs) == len(labels)
    is_numbered = len(inputs) > 1 and all(label.number is not None for label in labels)
    return is_numbered and len(model.required_inputs) == 1 and has_one_output


def _paired(parts: list[Proposal], *, needs_inputs: bool) -> tuple[list[Proposal], list[Note]]:
    """Inputs go with the outputs that are named alike, or with the only ones that there are."""
    if not needs_inputs:
        return [one for one in parts if one.is_related], []
    parts = _joined_by(lambda one: (one.example, names.suffix_of(one.files[0])), parts)
    parts = _joined_by(lambda one: one.example, parts)
    inputs = [one for one in parts if one.sides == {"input"} and one.is_related]
    outputs = [one for one in parts if one.sides == {"output"}]
    whole = [one for one in parts if len(one.sides) == 2]
    if not whole and len(inputs) == len(outputs) == 1 and outputs[0].is_meant:
        is_numbered = (any(map(str.isdigit, one.example)) for one in (*inputs, *outputs))
        if not all(is_numbered):
            return [inputs[0].joined(outputs[0])], []
    notes = [_about_orphan(one, inputs) for one in outputs if one.is_meant or inputs]
    return sorted(whole + inputs, key=lambda one: in_number_order(one.files[0])), notes


def _joined_by(key: Callable[[Proposal], Hashable], parts: list[Proposal]) -> list[Proposal]:
    """Where only two have one key, and they are the two sides of an example, they become one."""
    groups = defaultdict[Hashable, list[Proposal]](list)
    for one in sorted(parts, key=lambda one: "input" not in one.sides):
        groups[key(one) if len(one.sides) == 1 else one].append(one)
    joined = []
    for group in groups.values():
        is_pair = [one.sides for one in group] == [{"input"}, {"output"}]
        joined += [replace(group[0].joined(group[1]), is_related=True)] if is_pair else group
    return joined


def _about_orphan(outputs: Proposal, inputs: list[Proposal]) -> Note:
    cause = "no file beside it gives the inputs for them. Save those too"
    if inputs:
        listed = some((one.files[0] for one in inputs), 3)
        cause = (
            f"no name shows that they are the ones for {listed}. Name each pair alike, and no other file so"
        )
    return Note(outputs.files, f"{outputs.files[0]} holds outputs, and {cause}.")
