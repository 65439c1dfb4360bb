"""A run as the store holds it, for work that must do without its models."""

from dataclasses import dataclass
from functools import cached_property

from assay.errors import DamagedError, InvalidModelError, MissingValueError, NotFoundError
from assay.fidelity.blobs import replayed
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import ExampleResult, ModelResult, Run, StoredValue
from assay.formats.tensor_files import Encoded, decode_value
from assay.formats.values import Example, Value
from assay.storage.ledger import ledger_left_by
from assay.storage.metrics_reading import Rows, read_measurements
from assay.storage.store import Store, blob_key
from assay.tasks.ingest.variant_names import baselines_by_name


@dataclass
class StoredRun:
    store: Store
    run: Run
    """Its models have their own statuses, and not `regressed`."""
    damaged: list[str]
    """Shared by all the readers of one report."""

    @cached_property
    def results(self) -> dict[str, ModelResult]:
        return {result.model: result for result in self.run.models}

    @cached_property
    def baselines_by_name(self) -> dict[str, str]:
        return baselines_by_name(self.results)

    @cached_property
    def compared_baselines(self) -> set[str]:
        """The models that the run compared another with."""
        return {one.baseline.model for one in self.results.values() if one.baseline}

    @cached_property
    def rows(self) -> Rows:
        try:
            return read_measurements(self.store, self.run.metrics, self.run.run_id)
        except DamagedError as error:
            self.damaged.append(str(error))
            return {}

    @cached_property
    def history(self) -> dict[str, Accepted] | None:
        """The accepted results that the run was compared with. None if they are lost."""
        try:
            ledger = ledger_left_by(self.store, self.run)
        except DamagedError as error:
            self.damaged.append(str(error))
            return None
        return {model: one for model, one in ledger.models.items() if one.run_id != self.run.run_id}

    def accepted(self, model: str) -> ModelResult | None:
        accepted = (self.history or {}).get(model)
        return accepted.result if accepted else None

    def read(self, value: StoredValue) -> Value:
        """Raises `MissingValueError` with a clause that says why not."""
        if value.private:
            raise MissingValueError("its values are private")
        try:
            return decode_value(Encoded(value.format, self.store.read_blob(value.digest)))
        except NotFoundError:
            self.damaged.append(f"{self.store.location}/{blob_key(value.digest)} is missing.")
        except (DamagedError, InvalidModelError) as error:
            self.damaged.append(str(error))
        raise MissingValueError(f"the store has lost {value.digest}")

    def example(self, result: ExampleResult) -> Example:
        """With only the input that a comparison needs: the mask or lengths, if they hide positions."""
        names = [result.padding.input] if result.padding else []
        return replayed(result, self.read_all({name: result.inputs[name] for name in names}))

    def read_all(self, values: dict[str, StoredValue]) -> dict[str, Value]:
        return {name: self.read(value) for name, value in values.items()}
