"""Evidence: its counts, its files, and the computation that it assessed."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.knowledge import Evidence, FidelityMetric
from assay.rules.context import Context
from assay.rules.registry import Fault, rule
from assay.text import counted


def evidence(context: Context) -> Iterator[tuple[str, Evidence]]:
    return ((name, entry) for name, entry in context.request.knowledge.items() if isinstance(entry, Evidence))


@rule("KNOWLEDGE.RESULT_INVALID")
def outcomes_agree_with_results(context: Context) -> Iterator[Fault]:
    """No more cases pass than ran. Support needs a pass and metrics in limits; a refutation, a failure."""
    for name, entry in evidence(context):
        at, cases, passed = ("knowledge", name), entry.cases, entry.passed
        if cases is None and passed is not None:
            message = f"{quote(name)} counts the cases that passed, and not the cases that ran."
            yield Fault((*at, "passed"), message, 'Add "cases".')
        elif cases is not None and passed is not None and passed > cases:
            message = f"{quote(name)} passed {counted(passed, 'case')}, and ran only {cases}."
            yield Fault((*at, "passed"), message, 'Correct "passed" or "cases".')
        elif contradiction := _against_outcome(entry):
            message = f"{quote(name)} {entry.outcome} its claim, though {contradiction}."
            yield Fault(
                (*at, "outcome"), message, 'Correct the outcome ("inconclusive" may fit) or the figures.'
            )


def _against_outcome(entry: Evidence) -> str | None:
    missed = list(filter(_misses_its_limit, entry.fidelity.metrics if entry.fidelity else ()))
    if entry.outcome == "supports" and 0 in (entry.cases, entry.passed):
        return "no case passed"
    if entry.outcome == "supports" and missed:
        return f"the metric {quote(missed[0].name)} misses its limit"
    if entry.outcome == "refutes" and entry.cases in (0, entry.passed) and entry.cases is not None:
        return "no case failed"
    return None


def _misses_its_limit(metric: FidelityMetric) -> bool:
    return metric.value < metric.limit if metric.comparison == "at_least" else metric.value > metric.limit


@rule("KNOWLEDGE.ARTIFACT_ROLE_INVALID")
def artifacts_are_evidence_or_samples(context: Context) -> Iterator[Fault]:
    """Each artifact of an evidence entry is a file with the role evidence or sample."""
    for name, entry in evidence(context):
        for position, artifact in enumerate(entry.artifacts):
            file = context.request.files.get(artifact)
            if file is not None and file.role not in ("evidence", "sample"):
                message = f"The artifact {quote(artifact)} has the role {quote(file.role)}."
                repair = (
                    'List only files with the role "evidence" or "sample". Name a graph under "subjects".'
                )
                yield Fault(("knowledge", name, "artifacts", position), message, repair)


@rule("KNOWLEDGE.CONTENT_MISMATCH")
def evidence_names_this_contract(context: Context) -> Iterator[Fault]:
    """Observed, tested and proved evidence states a contract digest. Another request's is a warning."""
    own = context.workload.digests.contract if context.workload.digests else None
    wanted = quote(own) if own else "the contract digest of the request"
    for name, entry in evidence(context):
        at = ("knowledge", name, "contract_digest")
        if entry.contract_digest is None and entry.kind != "claimed":
            message = f"The {entry.kind} evidence {quote(name)} does not say which computation it assessed."
            yield Fault(at, message, f"If it assessed this one, write {wanted}.")
        elif own and entry.contract_digest not in (None, own):
            message = f"{quote(name)} assessed another computation, and says nothing about this one."
            yield Fault(at, message, f"Repeat the assessment, then write {wanted}.", "warning")


@rule("KNOWLEDGE.SOURCE_REFUTED")
def the_source_is_not_refuted(context: Context) -> Iterator[Fault]:
    """No evidence about this computation refutes that it agrees with its source."""
    own = context.workload.digests.contract if context.workload.digests else None
    for name, entry in evidence(context):
        refutes = entry.purpose == "source_equivalence" and entry.outcome == "refutes"
        if refutes and entry.contract_digest in (None, own):
            message = f"By {quote(name)}, this request does not compute what its source does."
            repair = "Mend the request, compare it with the source again, and record the new result."
            yield Fault(("knowledge", name, "outcome"), message, repair)
