"""A few numbers that stand for a private output, from which its distance to a later one can be estimated.

A sketch sums the elements, with random signs, into 32 buckets. For a short output that would be the output
itself, so it is encrypted under a key that only the example's inputs give.
"""

import base64
import hashlib
import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from assay.fidelity.metrics import chunks, is_float
from assay.formats.values import Array, Value, element_name, tensors_of

_BUCKETS = 32
_LAYOUT = struct.Struct(f"<8sd{_BUCKETS}f")


@dataclass(frozen=True)
class Sketch:
    exact: bytes
    """A hash of what must not change at all: shapes, types, whole numbers, text, and where NaN lies."""
    norm: float
    buckets: Array
    """In units of `norm`."""

    @classmethod
    def of(cls, value: Value) -> Self:
        exact, norm, buckets, count = hashlib.sha256(), 0.0, np.zeros(_BUCKETS), 0
        exact.update(repr(_form(value)).encode())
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

    def sealed(self, key: bytes, digest: str) -> str:
        """`digest` is the output's own, so that no two outputs share a key stream."""
        plain = _LAYOUT.pack(self.exact, self.norm, *self.buckets.tolist())
        return base64.b64encode(_masked(plain, key, digest)).decode()

    @classmethod
    def unsealed(cls, text: str, key: bytes, digest: str) -> Self:
        exact, norm, *buckets = _LAYOUT.unpack(_masked(base64.b64decode(text), key, digest))
        return cls(exact, norm, np.array(buckets, np.float32))


def sealing_key(encoded_inputs: Iterable[bytes]) -> bytes:
    """It cannot be had from the inputs' digests, which are stored."""
    key = hashlib.sha256(b"assay sketch key")
    for data in encoded_inputs:
        key.update(data)
    return key.digest()


def _form(value: Value) -> object:
    if isinstance(value, dict):
        return {key: _form(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_form(member) for member in value]
    return None if value is None else (element_name(value.dtype), value.shape)


def _masked(data: bytes, key: bytes, digest: str) -> bytes:
    stream = hashlib.shake_256(key + digest.encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))
