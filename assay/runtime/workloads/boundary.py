"""What every call of a function must obey: types, dimensions, domains and constraints.

No message here holds an element of a value, since any value may be private.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import onnx

from assay.errors import InvalidModelError, RunError, UnsupportedModelError
from assay.formats.fitting import fits
from assay.formats.onnx_export.rebuild import source_form
from assay.formats.onnx_export.value_types import TypeReader
from assay.formats.onnx_import.source_form import SourceForm
from assay.formats.values import Array, Value, describe_type, describe_value, element_name, tensors_of
from assay.protocol.constraints import CallValues, Vocabulary, function_vocabulary, holds
from assay.protocol.dimensions import Shapes, solve_dimensions
from assay.protocol.expressions import Condition, parse_condition
from assay.protocol.model.examples import Example
from assay.protocol.model.extensions import Extension
from assay.protocol.model.values import TypeFact, ValueDomain
from assay.protocol.tensor_types import INTEGER_RANGES, parse_type
from assay.protocol.type_extension import is_type_extension
from assay.protocol.workload import Workload
from assay.runtime.inputs.generators import integer_limits

Values = Mapping[str, Value]


class Boundary:
    """Of one function. An `example` adds its own dimensions and constraints."""

    def __init__(self, workload: Workload, name: str, example: Example | None = None) -> None:
        self._workload, self._name = workload, name
        self._function = function = workload.request.functions[name]
        self._stated = example.dimensions if example else {}
        self._constraints = [*function.constraints, *(example.constraints if example else ())]
        self._vocabulary = function_vocabulary(function)
        form = source_form(workload)
        self._types = TypeReader(form.dimensions)
        # An import copies the shapes that its ONNX file declares. ONNX Runtime does not hold a file to them.
        self._as_onnx = form != SourceForm() and not (function.dimensions or self._constraints)

    def extents(self, given: Shapes, returned: Shapes | None = None) -> dict[str, int]:
        return solve_dimensions(self._function, given, returned, self._stated)

    def require_input(self, port: str, value: Value) -> None:
        self._require_type(value, self._function.inputs[port].type, f"the input {port!r} of {self._name}")

    def admit(self, inputs: Values, weights: Shapes) -> dict[str, int]:
        """The extents that are settled before the call. Raises InvalidModelError."""
        for port, value in inputs.items():
            self.require_input(port, value)
            require_domain(value, self._function.inputs[port].domain, f"the input {port!r} of {self._name}")
        return {} if self._as_onnx else self._require_shapes(inputs, weights, {})

    def release(self, inputs: Values, weights: Shapes, outputs: Values) -> None:
        """Raises RunError."""
        if self._as_onnx:
            return
        try:
            for port, value in outputs.items():
                self._require_type(value, self._function.outputs[port], f"the output {port!r}")
            self._require_shapes(inputs, weights, outputs)
        except InvalidModelError as error:
            raise RunError(f"The outputs of {self._name} break its interface. {error}") from None

    def _require_type(self, value: Value, stated: TypeFact, subject: str) -> None:
        if isinstance(stated, str) and not self._as_onnx:
            require_type(value, stated, subject)
        elif not fits(value, declared := self._as_proto(stated, subject)):
            raise _wrong_type(describe_value(value), describe_type(declared), subject)

    def _as_proto(self, stated: TypeFact, subject: str) -> onnx.TypeProto:
        if not isinstance(stated, Extension):
            return self._types.read(stated if isinstance(stated, str) else "?")
        if not is_type_extension(self._workload.request.extensions[stated.extension], self._workload.files):
            raise unsupported_extension(stated, f"The type of {subject}")
        return self._types.read(stated.payload)

    def _require_shapes(self, inputs: Values, weights: Shapes, outputs: Values) -> dict[str, int]:
        given, returned = {**weights, **shapes_of(inputs)}, shapes_of(outputs)
        call = replace(call_values(inputs), extents=self.extents(given, returned), shapes=returned | given)
        require_constraints(self._constraints, self._vocabulary, call, f"The call of {self._name}")
        return dict(call.extents)


def shapes_of(values: Values) -> dict[str, Sequence[int]]:
    return {port: value.shape for port, value in values.items() if isinstance(value, np.ndarray)}


def call_values(values: Values) -> CallValues:
    arrays = {port: value for port, value in values.items() if isinstance(value, np.ndarray)}
    scalars = {
        port: int(array.item())
        for port, array in arrays.items()
        if array.ndim == 0 and element_name(array.dtype) in INTEGER_RANGES
    }
    return CallValues(shapes=shapes_of(values), scalars=scalars)


def require_constraints(texts: Sequence[str], vocabulary: Vocabulary, call: CallValues, subject: str) -> None:
    for text in texts:
        if holds(_condition(text, frozenset(vocabulary.ports)), call) is False:
            extents = ", ".join(f"{name} = {extent}" for name, extent in sorted(call.extents.items()))
            raise InvalidModelError(
                f"{subject} breaks the constraint {text!r}{f', with {extents}' if extents else ''}. "
                "Correct the values or the constraint."
            )


@lru_cache(maxsize=1024)
def _condition(text: str, ports: frozenset[str]) -> Condition:
    return parse_condition(text, ports)


def require_type(value: Value, stated: str, subject: str) -> None:
    if not isinstance(value, np.ndarray):
        raise _wrong_type(describe_value(value), stated, subject)
    require_layout(element_name(value.dtype), value.shape, stated, subject)


def require_layout(element: str, shape: Sequence[int], stated: str, subject: str) -> None:
    """Symbols are left to the solving of dimensions."""
    kind = parse_type(stated)
    if (element, len(shape)) != (kind.element, len(kind.shape)) or any(
        isinstance(axis, int) and axis != extent for axis, extent in zip(kind.shape, shape, strict=True)
    ):
        raise _wrong_type(f"{element}[{','.join(map(str, shape))}]", stated, subject)


def _wrong_type(found: str, stated: str, subject: str) -> InvalidModelError:
    return InvalidModelError(
        f"The value of {subject} is {found}, and its type is {stated}. Correct the value or the type."
    )


def require_domain(value: Value, domain: ValueDomain, subject: str) -> None:
    for tensor in tensors_of(value) if domain != ValueDomain() else ():
        if breach := _breach(as_numbers(tensor), domain):
            raise InvalidModelError(
                f"The value of {subject}, a {describe_value(tensor)}, breaks its domain: it {breach}. "
                "Correct the value, or widen the domain."
            )


def as_numbers(tensor: Array) -> Array:
    """In a type that numpy can sort and compare."""
    if tensor.dtype.type.__module__ == "numpy":
        return tensor
    return tensor.astype(np.int8 if integer_limits(tensor.dtype) else np.float32)


def _breach(array: Array, domain: ValueDomain) -> str | None:
    if array.dtype.kind in "fc" and domain.finite and not np.isfinite(array).all():
        return "has NaN or infinity"
    if array.size and array.dtype.kind in "biuf":
        # Python compares integers with floats exactly. A bound on floats is rounded as the elements were.
        with np.errstate(over="ignore"):
            bounds = [
                bound if bound is None or array.dtype.kind != "f" else float(array.dtype.type(bound))
                for bound in (domain.minimum, domain.maximum)
            ]
        least, greatest = array.min().item(), array.max().item()
        if bounds != [None, None] and np.isnan(least):
            return "has NaN, which a bound rules out"
        if bounds[0] is not None and least < bounds[0]:
            return f"has an element below the minimum {domain.minimum}"
        if bounds[1] is not None and greatest > bounds[1]:
            return f"has an element above the maximum {domain.maximum}"
    if domain.distinct is not None and len(np.unique(array)) != domain.distinct:
        return f"does not have exactly {domain.distinct} distinct elements"
    return None


def unsupported_extension(use: Extension, subject: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{subject} depends on the extension {use.extension!r}, which Assay does not implement. "
        "State it without the extension, or run it with the tool that defines it."
    )
