"""Bring stored values to the sandbox, and the sandbox's values to the store."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from assay.errors import DamagedError, NotFoundError
from assay.fidelity.blobs import Blobs, Outbox
from assay.fidelity.history.twins import has_private_inputs
from assay.fidelity.locate.tables import DigestTable
from assay.fidelity.results import StoredValue
from assay.tasks.worker.local_model import LocalModel


def fetch(local: LocalModel, sides: Iterable[Mapping[str, StoredValue]]) -> Blobs:
    """Those of the values that are whole in the history, in the sink, or on their way there."""
    folder, contents = local.scratch(), dict[str, bytes | Path]()
    stores = {store.location: store for store in (local.job.history, local.job.sink) if store}.values()
    for digest in {value.digest for side in sides for value in side.values() if not value.private}:
        with suppress(DamagedError):
            files = filter(None, (store.blob_file(digest, folder) for store in stores))
            if content := (local.blobs and local.blobs.waiting(digest)) or next(files, None):
                contents[digest] = content
    return Blobs(contents)


def accepted_table(local: LocalModel) -> DigestTable | None:
    """The digests of the accepted model's weights and nodes, if the store has them."""
    accepted = local.model.accepted
    with suppress(DamagedError, NotFoundError, msgspec.DecodeError):
        if (store := local.job.history) and accepted and accepted.result.digests:
            return msgspec.json.decode(store.read_blob(accepted.result.digests), type=DigestTable)
    return None


def empty_outbox(local: LocalModel) -> Outbox:
    """An outbox to send into the sandbox. The copy that comes back is for `deliver`."""
    return Outbox(local.scratch() if local.blobs else None, known_weights(local))


def deliver(local: LocalModel, outbox: Outbox) -> None:
    if local.blobs:
        for blob in outbox.blobs.values():
            local.blobs.add(blob)


def known_weights(local: LocalModel) -> frozenset[str]:
    """The digests of the references that held the accepted model's weights. They outlast that model."""
    accepted = local.model.accepted
    examples = accepted.result.examples if accepted and not local.job.settings.publish_weights else ()
    sides = (one.references for one in examples if not has_private_inputs(one))
    return frozenset(value.digest for references in sides for value in references.values() if value.private)
