"""What a check says about each target. These records are public: see `docs/reference/targets.md`."""

from dataclasses import dataclass
from typing import Literal

from assay.protocol.steps import reached_functions
from assay.rules.context import Context
from assay.rules.optimize.blockers import Blocker, blockers_of
from assay.rules.optimize.boundary import Boundary, boundary_of
from assay.rules.optimize.locating import Located, located_targets
from assay.rules.optimize.work import permitted_work


@dataclass(frozen=True, order=True)
class QuantizationEntry:
    """One quantized weight port or graph value, in the overlay of `function`."""

    function: str
    kind: Literal["weight", "value"]
    name: str


@dataclass(frozen=True)
class TargetReport:
    """One part of a model that the request asks to have optimized. It lies in the body of `function`."""

    name: str
    function: str
    entrypoints: tuple[str, ...]
    boundary: Boundary | None
    quantization: tuple[QuantizationEntry, ...]
    permitted_work: tuple[str, ...]
    blockers: tuple[Blocker, ...]


def describe_targets(context: Context) -> tuple[TargetReport, ...]:
    """In name order. The request must keep every rule."""
    return tuple(
        TargetReport(
            located.name,
            located.function_name,
            tuple(located.entrypoints),
            boundary_of(located, context),
            _quantization(located, context),
            tuple(permitted_work(located, context)),
            blockers_of(located, context),
        )
        for located in sorted(located_targets(context), key=lambda located: located.name)
    )


def _quantization(located: Located, context: Context) -> tuple[QuantizationEntry, ...]:
    """A selection takes in the whole overlay of each function that it reaches."""
    functions, found = context.request.functions, []
    called = reached_functions(functions, (step.call for step in located.steps.values()))
    for function in (located.function_name, *called):
        overlay = functions[function].quantization
        found += [QuantizationEntry(function, "weight", name) for name in overlay.weights]
        found += [QuantizationEntry(function, "value", name) for name in overlay.values]
    return tuple(sorted(found))
