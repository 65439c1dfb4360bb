"""The sizes of the files that the store should hold for each result of a fleet."""

from collections.abc import Iterator

import numpy as np

from assay.fidelity.results import ModelResult
from assay.storage.revisions import revision_key
from assay.storage.store import BLOBS, Store, blob_key

ABSENT = -1

_DIGEST_BYTES = 32
_KEYS_AT_ONCE = 10_000


class Published:
    """A fleet can have millions of blobs, so their digests lie in one array."""

    def __init__(self) -> None:
        self._digests = bytearray()
        self._models: list[str] = []
        self._ends = [0]
        self._revisions: list[str] = []

    def add(self, model: str, result: ModelResult) -> None:
        sides = (
            side
            for one in (*result.examples, *result.replays)
            for side in (one.inputs, one.references, one.outputs)
        )
        digests = {value.digest for side in sides for value in side.values() if not value.private}
        documents = [result.workload, result.digests, result.baseline.evidence if result.baseline else None]
        digests.update(result.files.values(), filter(None, documents))
        self._digests += bytes.fromhex(
            "".join(blob_key(one)[-2 * _DIGEST_BYTES :] for one in sorted(digests))
        )
        self._ends.append(len(self._digests) // _DIGEST_BYTES)
        self._models.append(model)
        self._revisions.append(
            revision_key(result.name, result.version) if result.name and result.version else ""
        )

    def sizes_in(self, store: Store) -> Iterator[tuple[str, list[int]]]:
        """Each model with the size of each of its files, or `ABSENT`."""
        blobs, revisions = self._blob_sizes(store), store.backend.sizes([*filter(None, self._revisions)])
        for place, (model, revision) in enumerate(zip(self._models, self._revisions, strict=True)):
            own = blobs[self._ends[place] : self._ends[place + 1]].tolist()
            yield model, own + ([revisions.get(revision, ABSENT)] if revision else [])

    def _blob_sizes(self, store: Store) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """They are asked for in order of key, so that on S3 a page of a listing answers for many."""
        digests = np.frombuffer(self._digests, f"V{_DIGEST_BYTES}")
        order, sizes = np.argsort(digests), np.empty(len(digests), np.int64)
        for start in range(0, len(order), _KEYS_AT_ONCE):
            places = order[start : start + _KEYS_AT_ONCE]
            keys = [f"{BLOBS}/{digest.hex()}" for digest in digests[places].tolist()]
            found = store.backend.sizes(set(keys))
            sizes[places] = [found.get(key, ABSENT) for key in keys]
        return sizes
