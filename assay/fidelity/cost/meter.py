"""Measure a model's load, its warm calls and its memory."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from assay.fidelity.results import Cost
from assay.formats.values import Example
from assay.onnx_walk import all_nodes
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.runtime.engines import gauge_of
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.traits import weight_count

Key = TypeVar("Key")

_MOST_CALLS, _BUDGET_SECONDS = 7, 0.1
_MOST_PAIRS, _LEAST_PAIRS, _BUDGET_OF_PAIRS = 15, 3, 0.5
# Warming up is a small part of so long a call.
_LONG_SECONDS = 0.5
_TINY_SECONDS = 1e-4
_CALIBRATION_SIDE, _CALIBRATION_RUNS = 192, 8


class Meter:
    """Make it before the model is loaded."""

    def __init__(self, model: OnnxFile) -> None:
        self._model, self._gauge = model, gauge_of(model.target)
        self._gauge.trim()  # Memory that an earlier model freed would otherwise be used again, unseen.
        self._gauge.forget_peak()
        self._before = self._gauge.resident_bytes()[0]
        self._load_seconds, self._memory = 0.0, 0
        self._calls: list[tuple[float, float]] = []

    def load(self) -> None:
        started = self._gauge.seconds()[0]
        self._model.load()
        self._load_seconds = self._gauge.seconds()[0] - started

    @contextmanager
    def first_call(self) -> Iterator[None]:
        with self._timing():
            yield
        self._memory = max(0, self._gauge.resident_bytes()[1] - self._before)

    def call(self, example: Example) -> float:
        with self._timing():
            self._model.draw(example)
        return self._calls[-1][0]

    def warm_up(self, example: Example) -> None:
        """A random model is not called again, since that would change the numbers that it draws next."""
        spent = 0.0 if self._calls[0][0] < _LONG_SECONDS and self._model.is_steady else _BUDGET_SECONDS
        while len(self._calls) <= _MOST_CALLS and spent < _BUDGET_SECONDS:
            spent += self.call(example)

    def cost(self) -> Cost:
        walls, works = (sorted(side) for side in zip(*self._calls[1:] or self._calls, strict=True))
        model, last = self._model, len(walls) - 1
        busy = (walls if model.target.device == "cuda" else works)[0]
        is_tiny = busy < _TINY_SECONDS
        return Cost(
            load_seconds=self._load_seconds,
            warm_seconds=statistics.median(walls),
            spread_seconds=walls[last - last // 4] - walls[last // 4],
            busy_seconds=busy,
            calibration_seconds=None if is_tiny or model.target.device == "cuda" else _calibration(),
            memory_bytes=self._memory,
            file_bytes=model.path.stat().st_size + sum(model.structure.data_files.values()),
            threads=model.target.threads,
            work="" if is_tiny else _counted_work(model),
        )

    @contextmanager
    def _timing(self) -> Iterator[None]:
        started = self._gauge.seconds()
        yield
        wall, work = self._gauge.seconds()
        self._calls.append((wall - started[0], work - started[1]))


def measure_costs(calls: Mapping[Key, tuple[OnnxFile, Example]]) -> dict[Key, Cost]:
    """Several models take turns, so that what the machine does meanwhile falls on all alike."""
    meters = {}
    for model, _ in calls.values():
        model.release()
    for key, (model, example) in calls.items():
        (meter := Meter(model)).load()
        with meter.first_call():
            model.draw(example)
        meters[key] = meter
    spent, pairs = 0.0, 0
    while pairs < _MOST_PAIRS and spent < _BUDGET_OF_PAIRS * (1 if pairs >= _LEAST_PAIRS else 2):
        spent, pairs = (
            spent + sum(meters[key].call(example) for key, (_, example) in calls.items()),
            pairs + 1,
        )
    for model, _ in calls.values():
        model.release()
    return {key: meter.cost() for key, meter in meters.items()}


def _calibration() -> float:
    """The CPU time of a fixed product, which shows how fast this core is just now."""
    matrix, seconds = np.ones((_CALIBRATION_SIDE, _CALIBRATION_SIDE), np.float32), []
    for _ in range(_CALIBRATION_RUNS):
        started = time.process_time()
        matrix @ matrix
        seconds.append(time.process_time() - started)
    return min(seconds)


def _counted_work(model: OnnxFile) -> str:
    operators = Counter(node.op_type for node in all_nodes(model.operators))
    return digest_bytes(canonical_json([dict(operators), weight_count(model.structure.proto)]))[-16:]
