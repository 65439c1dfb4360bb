"""An ONNX file against the function that it was exported from, on given inputs and on probes of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from assay.errors import AssayError, RunError
from assay.fidelity.checks.own_examples import flaws_in_graph
from assay.fidelity.compare import compare, missing
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import Policy, with_limits_for_probes
from assay.fidelity.messages import verdict_on, verdict_on_refusal
from assay.fidelity.metrics.orders import paired_in_order
from assay.fidelity.metrics.tolerances import default_tolerance
from assay.fidelity.noise import Suspect, measure_noise
from assay.fidelity.ports import paired_names, paired_outputs
from assay.formats.values import PROBE, Array, Example, Outputs, is_float
from assay.protocol.tolerances import parse_tolerance
from assay.runtime.inputs.probes.budget import budget_for
from assay.runtime.inputs.probes.search import Search
from assay.runtime.models.onnx import OnnxFile
from assay.settings import ModelSettings

Arrays = Mapping[str, Array]

_OTHER = "the module's"


def check_export(
    model: OnnxFile,
    source: Callable[[Arrays], Arrays],
    inputs: Arrays,
    settings: ModelSettings,
    *,
    has_probes: bool,
) -> list[str]:
    """A sentence for each fault. An error of `source` on its own inputs is raised as it is."""
    check = _Export(model, source, inputs, settings)
    if lacking := [name for name in model.input_types() if name not in check.names]:
        return [f"The file needs the input {lacking[0]!r}, which the given inputs do not have."]
    own = model.described(check.example("the given inputs", inputs))
    if not (expected := source(inputs)):
        return ["The module returns no tensor, array or number, so nothing could be compared."]
    outputs, faults = check.run(own, expected), check.faults
    faults += (one.message for one in flaws_in_graph(model.structure))
    if has_probes and not isinstance(outputs, AssayError):
        faults += check.dropped_inputs(expected)
        check.hide_positions()
        if study := model.study:
            search = Search(
                study, own, budget_for(study, own, outputs, reloads=not model.is_steady), check.attempt
            )
            search.note(own, outputs)
            search.run()
    return list(dict.fromkeys([*faults, *check.differences()]))


class _Export:
    def __init__(
        self, model: OnnxFile, source: Callable[[Arrays], Arrays], inputs: Arrays, settings: ModelSettings
    ) -> None:
        self._model, self._source, self._inputs, self._settings = model, source, inputs, settings
        self._types, self._suspects = model.input_types(), list[Suspect]()
        self.faults: list[str] = []
        self.names = self._paired()
        """The source's name for each of the file's inputs."""

    def example(self, name: str, inputs: Arrays) -> Example:
        return Example(
            name, {port: inputs[own].astype(self._types[port]) for port, own in self.names.items()}
        )

    def run(self, example: Example, expected: Arrays) -> Outputs | AssayError:
        try:
            outputs = self._model.run(example)
        except RunError as error:
            refusal = verdict_on_refusal(example, error, "module").message
            self.faults.append(refusal if example.probe else f"{example.name}: {error}")
            return error
        names = paired_outputs(expected, None, outputs, None, example)
        ordered = paired_in_order(expected, outputs, names, example.order)
        for name, value in expected.items():
            if name not in names:
                self._suspects.append(Suspect(missing("baseline", example, name), example, name, None))
            elif example.is_judged_on(names[name], value):
                diff = self._diff(example, names[name], np.asarray(ordered[names[name]]), value)
                self._suspects.append(
                    Suspect(diff, example, names[name], outputs[names[name]] if diff.is_breach else None)
                )
        return outputs

    def attempt(self, example: Example) -> Outputs | AssayError | None:
        """A probe that the source refuses says nothing of the file."""
        if example.probe in ("magnitude", "contrast") and self._model.precision:
            return None
        inputs = dict(self._inputs) | {
            self.names[port]: np.asarray(one) for port, one in example.inputs.items()
        }
        if (expected := self._tried(inputs)) is None:
            return RunError("The module refuses it.")
        return self.run(self._model.described(example), expected)

    def hide_positions(self) -> None:
        """For a mask that the graph no longer shows to be one."""
        for name in (one for one in self.names.values() if _is_full_mask(self._inputs[one])):
            inputs = {**self._inputs, name: _changed(self._inputs[name])}
            if (expected := self._tried(inputs)) is not None:
                example = self.example(f"{PROBE}{name} hides the right of the given inputs)", inputs)
                self.run(replace(self._model.described(example), probe="padding", made_up=True), expected)

    def dropped_inputs(self, expected: Arrays) -> Iterator[str]:
        """An exporter drops an input that the traced call did not use. A single number may be a setting."""
        for name in (
            one
            for one, value in self._inputs.items()
            if value.ndim and value.dtype.kind != "O" and one not in self.names.values()
        ):
            value = self._inputs[name]
            changes = (_changed(value), (value * 0.5).astype(value.dtype))
            others = (self._tried({**self._inputs, name: one}) or {} for one in changes)
            pairs = ((key, other[key]) for other in others for key in other.keys() & expected.keys())
            if any(self._diff(Example(name, {}), key, one, expected[key]).is_breach for key, one in pairs):
                yield (
                    f"The file has no input for {name!r}, and the module's answer depends on it. "
                    "Export it with a value that has an effect, such as a mask that hides something."
                )

    def differences(self) -> Iterator[str]:
        policy = Policy() if self._settings.fidelity else Policy("slight noise")
        if not self._settings.fidelity:
            measure_noise(
                self._model, [one for one in self._suspects if one.diff.is_breach], ["nudge"], policy
            )
        diffs = [one.diff for one in self._suspects]
        for diff in with_limits_for_probes(diffs) if self._settings.fidelity else diffs:
            if (verdict := verdict_on(diff, policy, other=_OTHER)).status.is_bad:
                yield verdict.message

    def _diff(self, example: Example, name: str, actual: Array, expected: Array) -> OutputDiff:
        actual = actual.reshape(()) if not expected.ndim and actual.size == 1 else actual
        limit, stated = self._settings.fidelity, self._settings.stated_closeness
        if expected.dtype.kind in "iu" and actual.dtype.kind in "iu":
            actual, expected = actual.astype(np.int64), expected.astype(np.int64)
        narrower = (
            expected.astype(actual.dtype) if is_float(actual.dtype) and is_float(expected.dtype) else expected
        )
        tolerance = parse_tolerance(limit) if limit else default_tolerance(narrower, stated)
        return compare("baseline", example, name, actual, expected, tolerance)

    def _tried(self, inputs: Arrays) -> Arrays | None:
        try:
            with np.errstate(all="ignore"):
                return self._source(inputs)
        except Exception:
            return None

    def _paired(self) -> dict[str, str]:
        """The file may have fewer inputs than were given."""

        def fits(port: str, name: str) -> bool:
            value, dtype = self._inputs[name], self._types[port]
            return (
                dtype is not None
                and is_float(dtype) == is_float(value.dtype)
                and self._model.has_shape_for(port, value)
            )

        pairs = {port: port for port in self._types if port in self._inputs}
        ports, names = ([one for one in side if one not in pairs] for side in (self._types, self._inputs))
        tensors = [name for name in names if self._inputs[name].ndim]
        return pairs | paired_names(ports, tensors if len(tensors) >= len(ports) else names, fits)


def _is_full_mask(value: Array) -> bool:
    return value.ndim > 1 and value.shape[-1] > 1 and bool((value == 1).all())


def _changed(value: Array) -> Array:
    """With the last third along its last axis made 0, or 1 if it is 0 already."""
    changed = np.array(value)
    tail = changed[..., -max(1, value.shape[-1] // 3) :] if value.ndim else changed
    tail[...] = not tail.any()
    return changed
