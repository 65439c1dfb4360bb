"""Spell out the shorthand of a request: "*" entries and `lift`. Reading it has filled the defaults."""

import re
from typing import Any, TypeVar, cast

from msgspec import UNSET
from msgspec.structs import replace

from assay.protocol.findings import Place, quote
from assay.protocol.limits import MAX_LIFTED_PORTS
from assay.protocol.model.base import Record
from assay.protocol.model.bodies import ParentWeight, Step, WeightLift
from assay.protocol.model.functions import Function
from assay.protocol.model.request import Request
from assay.protocol.model.scalars import ID
from assay.protocol.model.values import WeightPort
from assay.protocol.shapes import Reading
from assay.protocol.steps import steps_of
from assay.protocol.structure import SPOILED
from assay.protocol.tensor_types import parse_type
from assay.topological import depth_first

_Entry = TypeVar("_Entry", bound=Record)
_IS_ID = re.compile(ID).fullmatch


def elaborate(request: Request, written: dict[str, Any], reading: Reading) -> Request:
    """Expand a request that was just read from `written`. Its maps are changed in place."""
    if request.weights is not SPOILED:
        _share_terms(request.weights, written.get("weights", {}))
    if request.examples is not SPOILED:
        for name, example in request.examples.items():
            if not example.outputs:
                request.examples[name] = replace(example, outputs=UNSET)
    if request.functions is SPOILED:
        return request
    for name, function in request.functions.items():
        as_written = written["functions"][name]
        _share_terms(function.weights, as_written.get("weights", {}))
        _share_terms(function.quantization.weights, as_written.get("quantization", {}).get("weights", {}))
    return request if _Lifter(request.functions, reading).lift_all() else replace(request, functions=SPOILED)


def _share_terms(entries: dict[str, _Entry], written: dict[str, Any]) -> None:
    """Give each entry the terms under "*" that it does not state itself."""
    if (shared := entries.pop("*", None)) is None:
        return
    for name, entry in entries.items():
        terms = {term: getattr(shared, term) for term in written["*"] if term not in written[name]}
        entries[name] = replace(entry, **terms)


class _Lifter:
    """Works in name order, so that the result does not depend on the order of keys."""

    def __init__(self, functions: dict[str, Function], reading: Reading) -> None:
        self._functions = functions
        self._reading = reading
        self._ports_left = MAX_LIFTED_PORTS

    def lift_all(self) -> bool:
        faults_before = len(self._reading.findings)
        # A cycle of calls is cut where it closes. FUNCTIONS.CALL_CYCLE reports it.
        for name in depth_first(sorted(self._functions), self._lifted_callees):
            for step_name, step in self._lifting_steps(name):
                at = ("functions", name, "body", "steps", step_name, "weights", "*")
                prefix = cast(WeightLift, step.weights.pop("*")).lift
                if not self._lift(step, prefix, self._functions[name].weights, at):
                    return False
        return len(self._reading.findings) == faults_before

    def _lifting_steps(self, name: str) -> list[tuple[str, Step]]:
        steps = steps_of(self._functions[name])
        return [(step, steps[step]) for step in sorted(steps) if "*" in steps[step].weights]

    def _lifted_callees(self, name: str) -> list[str]:
        return [step.call for _, step in reversed(self._lifting_steps(name)) if step.call in self._functions]

    def _lift(self, step: Step, prefix: str, enclosing: dict[str, WeightPort], at: Place) -> bool:
        """False once the limit is passed."""
        callee = self._functions.get(step.call)
        unbound = sorted(callee.weights.keys() - step.weights.keys()) if callee else []
        self._ports_left -= len(unbound)
        if self._ports_left < 0:
            message = f"The request lifts more than {MAX_LIFTED_PORTS:,} weight ports."
            self._refuse(at, message, "Lift fewer ports, or share them through weight slots.")
            return False
        for name in unbound:
            port = self._functions[step.call].weights[name]
            lifted = f"{prefix}.{name}" if prefix else name
            if not _IS_ID(lifted):
                message = f"The lifted name of {quote(name)} is longer than 128 characters."
                self._refuse(at, message, "Shorten the prefix, or bind this port in the step.")
            elif lifted not in enclosing and not parse_type(port.type).is_fixed:
                message = f"{quote(name)} has the type {quote(port.type)}, whose extents are the callee's."
                self._refuse(at, message, f"Declare the port {quote(lifted)} in this function.")
            else:
                enclosing.setdefault(lifted, port)
                step.weights[name] = ParentWeight(lifted)
        return True

    def _refuse(self, at: Place, message: str, repair: str) -> None:
        self._reading.report("WEIGHTS.LIFT_INVALID", at, message, repair)
