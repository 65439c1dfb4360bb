"""The state slots of one session."""

from assay.errors import MissingValueError, UsageError
from assay.formats.values import Value
from assay.protocol.example_values import read_slots
from assay.protocol.model.extensions import Extension
from assay.protocol.model.request import Request
from assay.protocol.model.sources import ConstantSource
from assay.protocol.model.values import StateSlot
from assay.runtime.workloads.boundary import Values, require_domain, unsupported_extension
from assay.runtime.workloads.sources import Sources
from assay.text import suggestion


class State:
    def __init__(self, request: Request, sources: Sources) -> None:
        self._request, self._sources = request, sources
        self.values: dict[str, Value] = {}
        """Of the slots that have been set or written. Any other has its initial value."""

    def read(self, entrypoint: str) -> dict[str, Value]:
        """By input port."""
        entry = self._request.entrypoints[entrypoint]
        slots = read_slots(entry, self._request.functions[entry.function])
        return {port: self.value_of(slot) for port, slot in slots.items()}

    def value_of(self, slot: str) -> Value:
        declared = self._slot(slot)
        if slot in self.values:
            return self.values[slot]
        if isinstance(declared.initial, Extension):
            raise unsupported_extension(declared.initial, f"The initial value of the state {slot!r}")
        if not isinstance(declared.initial, ConstantSource):
            raise MissingValueError(
                f"The state {slot!r} has no initial value, and nothing has written it. Give it a value."
            )
        value = self._sources.constant(declared.initial.constant)
        require_domain(value, declared.domain, f"the state {slot!r}")
        return value

    def set(self, slot: str, value: Value) -> None:
        require_domain(value, self._slot(slot).domain, f"the state {slot!r}")
        self.values[slot] = value

    def write(self, entrypoint: str, outputs: Values) -> None:
        """End a call: all of its writes take effect, or none."""
        entry = self._request.entrypoints[entrypoint]
        pairs = self._request.functions[entry.function].state
        written = {entry.state[name]: outputs[pair.write] for name, pair in pairs.items() if pair.write}
        for slot, value in written.items():
            require_domain(value, self._slot(slot).domain, f"the state {slot!r}")
        self.values |= written
        for slot in entry.state.values():
            if self._slot(slot).lives == "per_call":
                self.values.pop(slot, None)

    def reinitialize(self, slots: tuple[str, ...]) -> None:
        for slot in slots:
            if isinstance(reset := self._slot(slot).reset, Extension):
                raise unsupported_extension(reset, f"Resetting the state {slot!r}")
            if reset == "new_instance":
                raise UsageError(f"The state {slot!r} is reset only by a new instance. Reset all state.")
        for slot in slots:
            self.values.pop(slot, None)

    def _slot(self, name: str) -> StateSlot:
        if name not in self._request.state:
            raise UsageError(f"The workload has no state {name!r}.{suggestion(name, self._request.state)}")
        return self._request.state[name]
