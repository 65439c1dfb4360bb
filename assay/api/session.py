"""Call a bundle's entrypoints from Python, with state carried from call to call."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from assay.errors import UsageError
from assay.formats.values import Array
from assay.protocol.bundle import read_bundle
from assay.protocol.example_values import Supply, entrypoint_weights, read_slots, weight_supplies
from assay.protocol.model.bodies import BlackBox
from assay.protocol.model.sources import NoSource
from assay.protocol.weight_names import Weight
from assay.runtime.engines.ort.devices import choose_device
from assay.runtime.models.program import open_program, require_valid
from assay.runtime.target import Target
from assay.runtime.workloads.boundary import Boundary
from assay.runtime.workloads.examples import local_group, slot_supply
from assay.runtime.workloads.program import Call, Implementation, as_value
from assay.runtime.workloads.state import State
from assay.runtime.workloads.weights import Weights
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.storage.store import Store
from assay.text import some, suggestion


class Session(AbstractContextManager["Session"]):
    """One instance of a bundle's state. It runs in this process, with no limit on time or memory.

    Each weight is taken from `weights`, or else from `example`, or else from the first example by name that
    gives it a source. `store` is where `stored` files are.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        example: str | None = None,
        weights: Mapping[str, Array] | None = None,
        store: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        settings, read = settings or Settings(), read_bundle(Path(bundle))
        self._scratch = ScratchFolder("session")
        try:
            scratch = self._scratch.path
            opened = None if store is None else Store.open(os.fspath(store), create=False)
            lookup = cache(lambda digest: opened.blob_file(digest, scratch)) if opened else None
            require_valid(read, lookup, settings)
            target = Target.of(settings, choose_device(settings.device).device, threads=0)
            self._program = open_program(read, lookup, settings, target, scratch)
            self._request = request = self._program.workload.request
            first = [_known("example", example, request.examples)] if example else []
            self._examples = [request.examples[name] for name in (*first, *sorted(request.examples))]
            self._given = self._by_weight(weights or {}, list(request.entrypoints))
        except BaseException:
            self._scratch.remove()
            raise
        self._state = State(request, self._program.sources)
        self._weights: dict[str, Weights] = {}

    def call(
        self, entrypoint: str, inputs: Mapping[str, Any], *, weights: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        """All the outputs, by port. A call that raises changes no state.

        `inputs` are those that read no state. `weights` replaces `per_call` weights for this call.
        """
        if not self._scratch.path.exists():
            raise UsageError("The session is closed. Open a new one.")
        entry = self._request.entrypoints[_known("entrypoint", entrypoint, self._request.entrypoints)]
        function = self._request.functions[entry.function]
        if inputs.keys() != (due := function.inputs.keys() - read_slots(entry, function).keys()):
            raise UsageError(
                f"{entrypoint} takes the inputs {sorted(due)}, and was given {sorted(inputs)}. "
                "The session supplies those that read state."
            )
        values = {port: as_value(value) for port, value in inputs.items()} | self._state.read(entrypoint)
        call = Call(self._weights_for(entrypoint, weights or {}), private=False)
        private = call.weights.are_private or any(port.private for port in function.inputs.values())
        outputs = self._program.call(entrypoint, values, replace(call, private=private))
        self._state.write(entrypoint, outputs)
        return {port: as_value(value) for port, value in outputs.items()}

    def get_state(self, slot: str) -> Any:
        """A copy of the value that the next call would read."""
        return as_value(self._state.value_of(slot))

    def set_state(self, slot: str, value: Any) -> None:
        self._state.set(slot, as_value(value))

    def reset(self, *slots: str) -> None:
        """Give these slots their initial values again. With none named, start a new instance of all state."""
        if slots:
            self._state.reinitialize(slots)
        else:
            self._state.values.clear()

    def bind(self, name: str, implementation: Implementation) -> None:
        """Get the outputs of the black box with this `binding` from `implementation(inputs, weights)`."""
        bodies = (function.body for function in self._request.functions.values())
        bindings = {body.binding for body in bodies if isinstance(body, BlackBox)}
        self._program.black_boxes[_known("black box", name, bindings)] = implementation

    def close(self) -> None:
        """Free the compiled graphs, and remove what was downloaded."""
        self._program.forget()
        self._scratch.remove()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _weights_for(self, entrypoint: str, replaced: Mapping[str, Array]) -> Weights:
        if not replaced:
            if entrypoint not in self._weights:
                self._weights[entrypoint] = self._new_weights(entrypoint, self._given)
            return self._weights[entrypoint]
        given = self._by_weight(replaced, [entrypoint])
        for weight in given:
            if (declared := weight.declaration(self._request)) and declared.lives != "per_call":
                raise UsageError(f"The weight {weight} lives per_session. Give it when the session opens.")
        self._program.turn_over()
        return self._new_weights(entrypoint, self._given | given)

    def _new_weights(self, entrypoint: str, given: Mapping[Weight, Array]) -> Weights:
        entrypoints = self._request.entrypoints
        function = entrypoints[entrypoint].function
        own = [each for each in self._examples if entrypoints[each.entrypoint].function == function]
        port_supplies = [weight_supplies(self._request, example) for example in own]

        def supply(weight: Weight) -> Supply:
            offers = (
                (supplies[weight] for supplies in port_supplies)
                if weight.function
                else (slot_supply(example, weight) for example in self._examples)
            )
            return next(
                (each for each in offers if not isinstance(each.source, NoSource)), Supply(weight.name)
            )

        return Weights(
            self._request,
            entrypoint,
            self._program.sources,
            supply,
            extents=Boundary(self._program.workload, function, own[0] if own else None).extents({}),
            group=next(filter(None, map(local_group, (*own, *self._examples))), None),
            given=given,
        )

    def _by_weight(self, values: Mapping[str, Array], entrypoints: list[str]) -> dict[Weight, Array]:
        """Keyed as an example's weights are. A bare name is a port of each entrypoint that has it."""
        known: defaultdict[str, set[Weight]] = defaultdict(set)
        for entrypoint in entrypoints if values else ():
            for weight in entrypoint_weights(self._request, entrypoint):
                for key in (str(weight), weight.name) if weight.function else (str(weight),):
                    known[key].add(weight)
        copies = {key: np.asarray(as_value(value)) for key, value in values.items()}
        return {weight: copies[key] for key in values for weight in known[_known("weight", key, known)]}


def _known(kind: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        advice = suggestion(name, names) or f" It has {some(sorted(names)) or 'none'}."
        raise UsageError(f"The bundle has no {kind} {name!r}.{advice}")
    return name
