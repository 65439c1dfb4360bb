"""The files of one example, and the two layouts whose names declare them to be samples."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from assay.text import storable

_DATA_SET = re.compile(r"test_data_set[^/]*", re.IGNORECASE)
_NPZ = re.compile(r"samples[^/]*\.npz", re.IGNORECASE)


@dataclass(frozen=True)
class SampleSet:
    """The files of one example, by their paths from the model's folder."""

    name: str
    files: tuple[str, ...]
    iteration: int | None = None
    """Which of a series of examples it is. The numbers in its files' names then stand for no port."""
    is_found: bool = False
    """It is a sample because it fits the model, and not because its name declares it one."""
    has_references: bool = True


def is_sample_npz(name: str) -> bool:
    return _NPZ.fullmatch(name) is not None


def is_data_set(folder: str) -> bool:
    return _DATA_SET.fullmatch(folder) is not None


def is_data_set_file(folder: str, name: str) -> bool:
    """Misnamed tensor files count too, so that they are reported and not passed over."""
    return is_data_set(folder) and name.lower().endswith((".pb", ".npy", ".npz"))


def sample_sets(paths: Iterable[str]) -> tuple[SampleSet, ...]:
    grouped: dict[str, list[str]] = {}
    for path in sorted(paths, key=in_number_order):
        grouped.setdefault(path.partition("/")[0], []).append(path)
    return tuple(SampleSet(storable(name), tuple(files)) for name, files in grouped.items())


def in_number_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", path)]
