"""Read the files that `search.py` proposes. What fits is a sample, and what half fits is noted."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from assay.errors import InvalidModelError
from assay.formats.fitting import fits
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import polygraphy
from assay.formats.samples.names import suffix_of
from assay.formats.samples.reading import Contents, read_contents
from assay.formats.samples.search import MAX_FOUND_EXAMPLES, Note, Proposal
from assay.formats.samples.sets import SampleSet
from assay.formats.values import describe_type, describe_value
from assay.text import storable


def try_proposals(
    model: OnnxModel, proposals: Sequence[Proposal], own: Container[str]
) -> tuple[list[SampleSet], list[Note]]:
    """Only the files that are the model's `own` give it references."""
    found, notes = list[SampleSet](), list[Note]()
    for proposal in proposals:
        try:
            for samples in _sets_in(model.path.parent, proposal):
                if len(found) == MAX_FOUND_EXAMPLES:
                    cause = f"Only the first {MAX_FOUND_EXAMPLES} examples are read, up to {found[-1].name}."
                    notes.append(Note(samples.files, f"{cause} Files named samples*.npz have no limit."))
                    return found, notes
                used, misfit = _tried(model, samples, proposal, proposal.files[-1] in own)
                found += [used] if proposal.is_related or not misfit else []
                notes += [Note(samples.files, misfit)] if proposal.is_related and misfit else []
        except InvalidModelError as error:
            notes += [Note(proposal.files, str(error))] if proposal.is_related else []
    return found, notes


def _tried(
    model: OnnxModel, samples: SampleSet, proposal: Proposal, references: bool
) -> tuple[SampleSet, str]:
    """With the reason why not all of it is used. Raises if not even its inputs are."""
    try:
        contents = read_contents(model, samples, references=references)
        if not proposal.is_meant:
            _require_declared_types(contents, model)
    except InvalidModelError as error:
        read_contents(model, samples, references=False)
        return replace(samples, has_references=False), f"{error} Only the inputs are used."
    compared = contents.example.references.keys()
    is_whole = compared >= {port.name for port in model.proto.graph.output} or not references
    return replace(samples, has_references=bool(compared)), "" if is_whole else contents.stray


def _require_declared_types(contents: Contents, model: OnnxModel) -> None:
    """Where no name says that a file holds references, a `y` of another type is likelier a set of labels."""
    example = contents.example
    for port in model.proto.graph.output:
        if port.name in example.references and not fits(value := example.references[port.name], port.type):
            raise InvalidModelError(
                f"{example.name} gives {describe_value(value)} for the output {port.name!r}, which is "
                f"{describe_type(port.type)}. If that is a reference, save it in samples.npz."
            )


def _sets_in(folder: Path, proposal: Proposal) -> Iterator[SampleSet]:
    """One, or one for each iteration of Polygraphy's."""
    others = tuple(path for path in proposal.files if suffix_of(path) != ".json")
    series: dict[str, list[str]] = {}
    for path in (path for path in proposal.files if path not in others):
        side, count = polygraphy.count_iterations(folder, path)
        series.setdefault(side, []).extend([path] * count)
    counts = {len(paths) for paths in series.values()} | ({1} if others else set())
    if len(counts) > 1:
        raise InvalidModelError(
            f"{proposal.files[0]} and {proposal.files[-1]} hold different numbers of examples: "
            f"{min(counts)} and {max(counts)}. Save both in one run."
        )
    for number in range(count := counts.pop()):
        chosen = {*others, *(paths[number] for paths in series.values())}
        files = tuple(path for path in proposal.files if path in chosen)
        has_several = count > 1 and not polygraphy.is_iteration_file(Path(files[0]).name)
        name = storable(f"{files[0]}#{number}" if has_several else files[0])
        yield SampleSet(name, files, number if series and not others else proposal.iteration, is_found=True)
