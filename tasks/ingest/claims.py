"""Which files of one folder each of its models may take as samples."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from assay.formats.neataptic.recognition import is_json_name
from assay.formats.ort_file import is_ort_name
from assay.formats.samples.names import Words, is_named_as_sample, may_be_sample, stem_of, words_of
from assay.formats.samples.sets import sample_sets
from assay.runtime.inputs.examples import Claim, Samples
from assay.storage.backends.base import Entry
from assay.tasks.records import FleetModel

# ONNX Runtime's converter writes both kinds of .ort file beside the ONNX file, and they are that model.
_FORMS = re.compile(r"\.onnx$|(\.with_runtime_opt)?\.ort$", re.IGNORECASE)


@dataclass
class Folder:
    models: list[Entry] = field(default_factory=list)
    samples: list[Entry] = field(default_factory=list)
    """The files whose names declare them to be samples."""
    tolerances: Entry | None = None
    unreadable: list[Entry] = field(default_factory=list)
    """JSON files that are too damaged to say whether they were models."""
    others: list[Entry] = field(default_factory=list)
    """The rest. Of JSON files, it has only Polygraphy's."""

    @property
    def has_onnx(self) -> bool:
        return not all(is_json_name(entry.key) for entry in self.models)


def model_name(key: str) -> str:
    """The same for an ONNX file and for the .ort files that are made from it."""
    return _FORMS.sub("", key.rpartition("/")[2])


def model_stem(key: str) -> str:
    """What the names of the files that are for this model alone begin with."""
    return stem_of(key) if is_json_name(key) else model_name(key)


def claims_of(keys: Sequence[str]) -> dict[str, Claim]:
    """For the models of one folder, by their keys."""
    names, first = set(map(model_name, keys)), "model.json" if all(map(is_json_name, keys)) else "model"
    owners = names if len(names) == 1 else {name for name in names if name.lower() == first}
    others = Claim.BORROWER if owners else Claim.PEER
    return {key: Claim.OWNER if model_name(key) in owners else others for key in keys}


def models_of(path: str, folder: Folder) -> Iterator[FleetModel]:
    """Each has its key as its id."""
    sets = sample_sets(entry.key.removeprefix(path) for entry in folder.samples)
    claims = claims_of([entry.key for entry in folder.models])
    candidates = _candidates(path, folder, {one.name for one in sets}) if claims else {}
    for entry in folder.models:
        claim = claims[entry.key]
        own = (*candidates.get((), ()), *candidates.get(words_of(model_stem(entry.key)) or ("",), ()))
        tolerances = folder.tolerances if sets or own else None
        yield FleetModel(
            id=entry.key,
            kind="neataptic" if is_json_name(entry.key) else "ort" if is_ort_name(entry.key) else "onnx",
            key=entry.key,
            files=(entry, *folder.samples, *filter(None, [tolerances])),
            samples=Samples(sets, tolerances.key.removeprefix(path) if tolerances else None, claim),
            candidates=own,
        )


def is_named_for(model: str, path: str) -> bool:
    """Whether a candidate of the model with that key is for it alone, as `encoder_io.npz` is."""
    return bool(_namesake(path, [words_of(model_stem(model))]))


def _candidates(path: str, folder: Folder, declared: set[str]) -> dict[Words, list[Entry]]:
    """By the stem of the model that they are named for. Those for any model are under the empty one."""
    stems = {words_of(model_stem(entry.key)) for entry in folder.models}
    candidates = defaultdict[Words, list[Entry]](list)
    for entry in folder.others:
        name = entry.key.removeprefix(path)
        # A data set that has messages may hold the same values as raw bytes too.
        if name.partition("/")[0] not in declared:
            stem = _namesake(name, stems)
            if is_json_name(name) or may_be_sample(name, " ".join(stem) or "model"):
                candidates[stem].append(entry)
    return candidates


def _namesake(path: str, stems: Container[Words]) -> Words:
    """The variants of model.onnx run on its inputs, so no file is for that one alone."""
    words = words_of(stem_of(path))
    beginnings = (words[:length] for length in range(len(words), 0, -1))
    fitting = (stem for stem in beginnings if stem in stems and stem != ("model",))
    return () if is_named_as_sample(words) else next(fitting, ())
