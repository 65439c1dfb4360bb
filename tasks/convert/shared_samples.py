"""Decide whose samples are whose, in a folder with several models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from assay.errors import InvalidModelError, OutsideFaultError
from assay.runtime.inputs.examples import Claim
from assay.tasks.records import Outcome
from assay.tasks.worker.local_model import LocalModel


def settle_claims(models: Sequence[LocalModel], outcomes: Sequence[Outcome]) -> list[Outcome]:
    """For converted models of one folder. Each learns which of its references fit another model too."""
    takers = Counter(use.samples.name for local in models for use in local.uses if use.references)
    unread = next((outcome.result for outcome in outcomes if outcome.result.outside_fault), None)
    settled = []
    for local, outcome in zip(models, outcomes, strict=True):
        for use in local.uses:
            count = takers[use.samples.name]
            if local.model.samples.claim is Claim.BORROWER and use.misfit:
                outcome = outcome.warned(f"It does not run on the samples of its folder. {use.misfit}")
            elif local.model.samples.claim is not Claim.PEER or outcome.is_judged:
                continue
            elif unread and count == use.references:  # The model that could not be read may be their owner.
                cause = f"Whether the samples are its own depends on {unread.model}. {unread.message}"
                outcome = outcome.ended_by(OutsideFaultError(cause))
            elif not count:
                cause = (
                    f"{use.samples.name} fits none of the models in this folder. For this one: {use.misfit}"
                )
                outcome = outcome.ended_by(InvalidModelError(cause))
        local.uses = tuple(
            replace(use, contested=True) if use.references and takers[use.samples.name] > 1 else use
            for use in local.uses
        )
        settled.append(outcome)
    return settled
