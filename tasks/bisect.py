"""The steps of `assay bisect`. Each runs a model in the sandbox, on releases that are installed as needed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from assay.errors import UsageError
from assay.fidelity.bisection.causes import Dispute, node_behind, optimizations_behind, smallest_case
from assay.fidelity.bisection.reproducer import Story, write_reproducer
from assay.fidelity.checks.release import Difference, difference_between
from assay.fidelity.results import Located
from assay.fidelity.side_by_side import RUNS
from assay.runtime.engines.ort.releases import Releases
from assay.runtime.models.base import Model
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.tasks.execute.examples import execute
from assay.tasks.pipeline import run_stages
from assay.tasks.records import Outcome
from assay.tasks.worker.devices import require_usable
from assay.tasks.worker.local_model import LocalModel

# Switching optimizations off by halves takes about twenty comparisons.
_RUNS_TO_EXPLAIN = 20 * RUNS


@dataclass
class ModelOnReleases:
    local: LocalModel
    releases: Releases
    examples: frozenset[str] = frozenset()
    """The names of those that the first release runs."""

    def target_of(self, release: str) -> Target:
        """Raises `UsageError` for one that cannot be installed, or that runs no model here."""
        self.local.log(f"ONNX Runtime {release}")
        target = replace(self.local.job.target, python=self.releases.python_of(release))
        require_usable(self.local.job.run_id, target, f"ONNX Runtime {release}")
        return target

    def start_on(self, release: str, outcome: Outcome) -> Outcome:
        """Run the model's examples on the first release, and choose its probes there."""
        self.local.job = replace(self.local.job, target=self.target_of(release), runtime_version=release)
        outcome = run_stages(self.local, outcome, execute)
        self.examples = frozenset(one.name for one in outcome.result.examples if one.outputs)
        if not self.examples and not outcome.result.outside_fault:
            raise UsageError(
                f"The model gives no outputs on {release} to start from. {outcome.result.message}"
            )
        return outcome

    def difference(self, first: Target, second: Target) -> Difference | None:
        terms = first, second, self._stated, self.examples
        try:
            return self.local.run(_difference, self.local.open(), *terms, runs=RUNS)
        except SandboxError as fault:
            if fault.is_bug:
                raise
            return Difference(f"The model {fault}.")

    def dispute(self, same: Target, changed: Target, example: str | None) -> Dispute:
        terms = example or min(self.examples), same, changed, self._stated, self.local.scratch()
        return self.local.run(_dispute, self.local.open(), *terms)

    def optimizations(self, dispute: Dispute) -> list[str] | None:
        return self.local.run(optimizations_behind, dispute, runs=_RUNS_TO_EXPLAIN)

    def node(self, dispute: Dispute) -> Located | None:
        return self.local.run(node_behind, dispute, self.local.scratch(), runs=_RUNS_TO_EXPLAIN)

    def reproducer(self, dispute: Dispute, located: Located | None, story: Story) -> Path:
        """A scratch folder that holds it."""
        return self.local.run(_written, dispute, located, story, self.local.scratch(), runs=_RUNS_TO_EXPLAIN)

    @property
    def _stated(self) -> Mapping[str, float]:
        return self.local.own_settings.stated_closeness


def _difference(
    model: Model, first: Target, second: Target, stated: Mapping[str, float], names: frozenset[str]
) -> Difference | None:
    examples = [example for example in model.examples() if example.name in names]
    return difference_between(model, first, second, stated, examples)


def _dispute(
    model: Model, name: str, same: Target, changed: Target, stated: Mapping[str, float], scratch: Path
) -> Dispute:
    example = next(one for one in model.examples() if one.name == name)
    path, by_graph = model.as_onnx(replace(example, references={}), scratch)
    return Dispute(path, by_graph, same, changed, stated)


def _written(dispute: Dispute, located: Located | None, story: Story, scratch: Path) -> Path:
    case = smallest_case(dispute, located, scratch / "parts")
    write_reproducer(case, story, dispute.stated, scratch / "reproducer")
    return scratch / "reproducer"
