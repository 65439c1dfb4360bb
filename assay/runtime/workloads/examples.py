"""A bundle's examples, with their values read and a way to run each."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from assay.errors import AssayError, InvalidModelError
from assay.formats.onnx_import.examples import MADE_UP_NOTE
from assay.formats.values import Example, Value
from assay.protocol.dimensions import Shapes, symbols_of
from assay.protocol.example_values import Supply, input_supplies, read_slots, weight_supplies
from assay.protocol.model import examples as stated
from assay.protocol.model.sources import FileSource, LocalSource, NoSource, ValueSource
from assay.protocol.steps import reached_functions
from assay.protocol.weight_names import Weight
from assay.runtime.workloads.boundary import Boundary, Values, shapes_of
from assay.runtime.workloads.program import Call, Program
from assay.runtime.workloads.sources import OpenShapeError, is_drawn
from assay.runtime.workloads.state import State
from assay.runtime.workloads.statistics import contradiction
from assay.runtime.workloads.weights import Weights


@dataclass(frozen=True)
class BundleExample:
    example: Example
    """Keyed by port names. Its inputs include the read sides of state pairs."""
    stated: stated.Example
    program: Program
    call: Call
    has_drawn_inputs: bool
    has_private_references: bool

    def run(self) -> Values:
        """Every call starts from the example's own state."""
        outputs = self.program.call(self.stated.entrypoint, self.example.inputs, self.call, self.stated)
        State(self.program.workload.request, self.program.sources).write(self.stated.entrypoint, outputs)
        return outputs

    def run_float(self) -> Values | None:
        """With no overlay applied. None when there is none, or the float weights are not at hand."""
        request = self.program.workload.request
        start = request.entrypoints[self.stated.entrypoint].function
        reached = reached_functions(request.functions, [start])
        if any(
            overlay.weights or overlay.values
            for overlay in (request.functions[n].quantization for n in reached)
        ):
            with suppress(AssayError):
                call = replace(self.call, quantized=False)
                return self.program.call(self.stated.entrypoint, self.example.inputs, call, self.stated)
        return None

    def is_drawn(self) -> bool:
        """After a run: whether it used a value that another tool would have generated otherwise."""
        return self.has_drawn_inputs or any(is_drawn(each.source) for each, _ in self.call.weights.supplied())

    def require_weight_statistics(self) -> None:
        """After a run, since a quantized weight may have no float value to read."""
        for key, binding in self.stated.weights.items():
            if binding.statistics:
                values = (
                    value.value() for each, value in self.call.weights.supplied() if each.binding is binding
                )
                _require_statistics(binding, values, f"the weights under {key!r}")


def load_example(program: Program, name: str) -> BundleExample:
    """Raises MissingValueError for a value that is not at hand, and InvalidModelError for a bad one."""
    program.turn_over()
    request = program.workload.request
    example = request.examples[name]
    reading = _Reading(program, example)
    inputs, references = reading.inputs, reading.references
    supplies = weight_supplies(request, example)
    weights = Weights(
        request,
        example.entrypoint,
        program.sources,
        lambda weight: supplies.get(weight) or slot_supply(example, weight),
        extents=reading.extents(),
        group=local_group(example),
    )
    sources = [*reading.input_sources.values(), *reading.reference_sources.values()]

    def is_private(source: ValueSource) -> bool:
        is_withheld = isinstance(source, FileSource) and source.file in program.private_files
        return is_withheld or isinstance(source, LocalSource)

    private = any(map(is_private, reading.input_sources.values()))
    has_private_references = any(map(is_private, reading.reference_sources.values()))
    tolerances = {
        port: binding.tolerance
        for port, binding in (example.outputs or {}).items()
        if isinstance(binding.tolerance, str) and port in references
    }
    return BundleExample(
        Example(name, inputs, references, tolerances, made_up=example.note == MADE_UP_NOTE, private=private),
        example,
        program,
        Call(weights, private=private or has_private_references or weights.are_private),
        has_drawn_inputs=any(map(is_drawn, sources)),
        has_private_references=has_private_references,
    )


def slot_supply(example: stated.Example, weight: Weight) -> Supply:
    """For any slot, whether or not the example's entrypoint reaches it."""
    key = next((key for key in (str(weight), stated.SLOT_GROUP) if key in example.weights), None)
    return Supply(weight.name, example.weights[key], ("weights", key)) if key else Supply(weight.name)


def local_group(example: stated.Example) -> LocalSource | None:
    """A quantized value has no source of its own, so its private tensors lie under a group's."""
    groups = (example.weights.get(key) for key in (stated.PORT_GROUP, stated.SLOT_GROUP))
    return next((group.source for group in groups if group and isinstance(group.source, LocalSource)), None)


class _Reading:
    """Values that have a shape of their own come first, and settle the extents of the rest."""

    def __init__(self, program: Program, example: stated.Example) -> None:
        request, self._sources = program.workload.request, program.sources
        entrypoint = request.entrypoints[example.entrypoint]
        self._function = request.functions[entrypoint.function]
        self._boundary = Boundary(program.workload, entrypoint.function, example)
        supplies, slots = input_supplies(request, example), read_slots(entrypoint, self._function)
        state, outputs = State(request, program.sources), example.outputs or {}
        self.inputs: dict[str, Value] = {}
        self.references: dict[str, Value] = {}
        self.input_sources = {port: supply.source for port, supply in supplies.items()}
        self.reference_sources: dict[str, ValueSource] = {
            port: binding.source
            for port, binding in outputs.items()
            if not isinstance(binding.source, NoSource)
        }
        self._weight_shapes = self._shapes_of_weights(weight_supplies(request, example))
        for port, slot in slots.items():
            if isinstance(self.input_sources[port], NoSource):
                self.inputs[port] = state.value_of(slot)
        self._read_all()
        self.inputs = {port: self.inputs[port] for port in self._function.inputs}
        for port, supply in supplies.items():
            if port in slots:
                state.set(slots[port], self.inputs[port])
            _require_statistics(supply.binding, [self.inputs[port]], f"the input {port!r}")
        for port, value in self.references.items():
            _require_statistics(outputs[port], [value], f"the reference for {port!r}")

    def extents(self) -> dict[str, int]:
        """A reference may help, but one of the wrong shape is for the comparison to report."""
        given = {**self._weight_shapes, **shapes_of(self.inputs)}
        for returned in (shapes_of(self.references), {}):
            with suppress(InvalidModelError):
                return self._boundary.extents(given, returned)
        return self._boundary.extents({})

    def _shapes_of_weights(self, supplies: Mapping[Weight, Supply]) -> Shapes:
        shapes = {}
        for weight, supply in supplies.items():
            port = self._function.weights[weight.name] if weight.function else None
            if port and symbols_of(port.type):
                with suppress(AssayError):  # The call reports it, if it needs this value.
                    shapes[weight.name] = self._sources.find(supply.source, port.type, {}, "").shape
        return shapes

    def _read_all(self) -> None:
        waiting = [partial(self._read_input, port) for port in self.input_sources if port not in self.inputs]
        waiting += [partial(self._read_reference, port) for port in self.reference_sources]
        while waiting:
            extents, stuck = self.extents(), []
            for read in waiting:
                try:
                    read(extents)
                except OpenShapeError as error:
                    stuck.append((read, error))
            if len(stuck) == len(waiting):
                raise stuck[0][1]
            waiting = [read for read, _ in stuck]

    def _read_input(self, port: str, extents: Mapping[str, int]) -> None:
        kind, subject = self._function.inputs[port].type, f"the input {port!r}"
        self.inputs[port] = self._sources.find(self.input_sources[port], kind, extents, subject).value()
        self._boundary.require_input(port, self.inputs[port])

    def _read_reference(self, port: str, extents: Mapping[str, int]) -> None:
        kind, subject = self._function.outputs[port], f"the reference for {port!r}"
        self.references[port] = self._sources.find(
            self.reference_sources[port], kind, extents, subject
        ).value()


def _require_statistics(
    binding: stated.ValueBinding | stated.OutputBinding, values: Iterable[Value], subject: str
) -> None:
    """Those of a drawn value may have been measured on another tool's, and those of no value on anything."""
    if binding.statistics is None or is_drawn(binding.source) or isinstance(binding.source, NoSource):
        return
    if figure := contradiction(
        binding.statistics, values, whole=not isinstance(binding, stated.GroupBinding)
    ):
        raise InvalidModelError(
            f"The elements of {subject} contradict {figure}. Measure again, or restore the value."
        )
