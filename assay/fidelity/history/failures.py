"""The examples that a model has failed on. Taking one away does not mend the model."""

from collections.abc import Iterable

from msgspec import Struct

from assay.fidelity.results import ModelResult, Status, inputs_key

_FAILED = (Status.ERROR, Status.FAIL)
_MENDED = (Status.MEASURED, Status.PASS)


class Failure(Struct, frozen=True):
    example: str | None
    """None when the model crashed, so that no example has a result."""
    inputs: str
    """The key of the example's inputs, or after a crash the digest of all the samples."""
    references: tuple[str, ...] = ()
    """The outputs that had one."""
    model: str | None = None
    """The digest of the model that failed."""


def failures_after(earlier: Iterable[Failure], result: ModelResult) -> tuple[Failure, ...]:
    failures = [
        *unmended(earlier, result),
        *(
            Failure(
                example.name, inputs_key(example.inputs), tuple(example.references), result.provenance.model
            )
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
    """It must pass on the same inputs. Only a new model may bring new inputs under the same name."""
    if failure.example is None:
        has_samples = any(not example.made_up for example in result.examples)
        return has_samples or result.provenance.samples == failure.inputs
    is_new_model = result.provenance.model != failure.model
    return any(
        example.status in _MENDED
        and example.references.keys() >= set(failure.references)
        and (
            inputs_key(example.inputs) == failure.inputs or (is_new_model and example.name == failure.example)
        )
        for example in result.examples
    )
