"""The examples that a model has failed on. Taking one away does not mend the model."""

from collections.abc import Iterable

from msgspec import Struct

from assay.fidelity.results import ModelResult, inputs_key
from assay.fidelity.verdicts import Status

_FAILED = (Status.ERROR, Status.FAIL)
_MENDED = (Status.MEASURED, Status.PASS)


class Failure(Struct, frozen=True):
    example: str | None
    """None when the model crashed, so that no example has a result."""
    inputs: str
    """The key of the example's inputs, or after a crash the digest of all the samples."""
    references: int = 0


def failures_after(earlier: Iterable[Failure], result: ModelResult) -> tuple[Failure, ...]:
    failures = [
        *unmended(earlier, result),
        *(
            Failure(example.name, inputs_key(example.inputs), len(example.references))
            for example in result.examples
            if example.status in _FAILED
        ),
    ]
    if result.status is Status.ERROR and not result.examples and result.provenance.samples:
        failures.append(Failure(None, result.provenance.samples))
    return tuple({failure.example: failure for failure in failures}.values())


def unmended(failures: Iterable[Failure], result: ModelResult) -> list[Failure]:
    return [failure for failure in failures if not _is_mended(failure, result)]


def _is_mended(failure: Failure, result: ModelResult) -> bool:
    """Renewed samples count, under the same name or with the same inputs, unless they check less."""
    if failure.example is None:
        has_samples = any(not example.made_up for example in result.examples)
        return has_samples or result.provenance.samples == failure.inputs
    return any(
        example.status in _MENDED
        and len(example.references) >= failure.references
        and (example.name == failure.example or inputs_key(example.inputs) == failure.inputs)
        for example in result.examples
    )
