"""Read the sketches in a store of format 1, which sum an output's elements into 32 buckets.

None is written any more: one sees nothing beside a mask, and tells a short output to whoever has the inputs.
"""

import base64
import hashlib
import math
import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from assay.fidelity.metrics.sketches import form_of, masked
from assay.fidelity.metrics.tensors import chunks
from assay.formats.values import Array, Value, is_float, tensors_of

_BUCKETS = 32
_LAYOUT = struct.Struct(f"<8sd{_BUCKETS}f")


@dataclass(frozen=True)
class Format1Sketch:
    exact: bytes
    """A hash of what must not change at all: shapes, types, whole numbers, text, and where NaN lies."""
    norm: float
    buckets: Array
    """In units of `norm`."""

    @classmethod
    def of(cls, value: Value) -> Self:
        exact, norm, buckets, count = hashlib.sha256(), 0.0, np.zeros(_BUCKETS), 0
        exact.update(repr(form_of(value)).encode())
        for tensor in tensors_of(value):
            for chunk in chunks(tensor):
                if not is_float(tensor.dtype):
                    exact.update(
                        repr(chunk.tolist()).encode() if chunk.dtype.kind == "O" else chunk.tobytes()
                    )
                    continue
                wide = chunk.astype(np.complex128 if chunk.dtype.kind == "c" else np.float64).view(np.float64)
                kinds = np.isnan(wide) + 2 * np.isposinf(wide) + 3 * np.isneginf(wide)
                exact.update(kinds.astype(np.uint8).tobytes())
                wide[kinds != 0] = 0
                # SHAKE gives the same draws on every platform and with every numpy.
                draws = np.frombuffer(hashlib.shake_128(b"%d" % count).digest(wide.size), np.uint8)
                buckets += np.bincount(draws % _BUCKETS, np.where(draws & 128, wide, -wide), _BUCKETS)
                peak = float(np.abs(wide).max()) or 1.0
                norm, count = math.hypot(norm, peak * float(np.linalg.norm(wide / peak))), count + 1
        return cls(exact.digest()[:8], norm, (buckets / (norm or 1.0)).astype(np.float32))

    def sqnr_db(self, accepted: Self) -> float:
        """An estimate, good to about a decibel up to 120 dB."""
        if self.exact != accepted.exact or (self.norm and not accepted.norm):
            return -math.inf
        ratio = self.norm / accepted.norm if accepted.norm else 1.0
        spread = np.linalg.norm(self.buckets.astype(np.float64) * ratio - accepted.buckets)
        # Errors that share a bucket can cancel. The two norms bound the error from below.
        error = max(float(spread), abs(ratio - 1))
        return -20 * math.log10(error) if error else math.inf

    @classmethod
    def unsealed(cls, text: str, key: bytes, digest: str) -> Self:
        exact, norm, *buckets = _LAYOUT.unpack(masked(base64.b64decode(text), key + digest.encode()))
        return cls(exact, norm, np.array(buckets, np.float32))
