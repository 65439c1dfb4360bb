"""Marked values, and a search for them that relies on none of the code under test."""

import base64
import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq

_DECIMAL = re.compile(rb"\d+\.\d{2,}(?:[eE][-+]?\d+)?")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{24,}")
_DECOMPRESSORS = {b"\x1f\x8b\x08": gzip.decompress, b"BZh9": bz2.decompress, b"\xfd7zXZ": lzma.decompress}


class Marks:
    """Each mark has the label of the place where it was planted."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._numbers, self._bytes = {}, {}

    def numbers(self, label, *shape):
        """No time, size or digest in a store looks like these."""
        array = self._random.uniform(70_000, 80_000, shape).astype(np.float32)
        flat = array.ravel()
        self._numbers |= dict.fromkeys(flat.tolist(), label)
        # Four bytes could occur by chance in compressed data, so two neighbours make a mark.
        self._bytes |= {flat[at : at + 2].tobytes(): label for at in range(flat.size - 1)}
        self._bytes |= {np.float64(number).tobytes(): label for number in flat}
        return array

    def words(self, label, count):
        words = [f"w{self._random.bytes(6).hex()}" for _ in range(count)]
        self._bytes |= {word.encode(code): label for word in words for code in ("ascii", "utf-32-le")}
        return words

    @property
    def labels(self):
        return set(self._bytes.values())

    def found_in(self, data):
        """The labels of the marks that these bytes hold, in any encoding."""
        found, numbers = set(), np.array(sorted(self._numbers))
        for layer in _layers(data):
            found |= {label for mark, label in self._bytes.items() if mark in layer}
            written = [float(text) for text in _DECIMAL.findall(layer)]
            if layer.startswith(b"\x93NUMPY") and b"<f4" in layer[:64]:
                written += np.load(io.BytesIO(layer)).ravel().tolist()
            for number in {abs(one) for one in written if 70_000 <= abs(one) <= 80_000}:
                found |= {self._numbers[mark] for mark in numbers[abs(numbers - number) < 0.006]}
        return found

    def found_under(self, *folders):
        """The labels by file."""
        paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
        return {str(path): labels for path in paths if (labels := self.found_in(path.read_bytes()))}

    def labels_under(self, *folders):
        return set().union(*self.found_under(*folders).values())


def _layers(data, depth=0):
    yield data
    for inner in _unwrapped(data) if depth < 8 else ():
        yield from _layers(inner, depth + 1)


def _unwrapped(data):
    if data.startswith(b"PAR1"):
        yield repr(pq.read_table(io.BytesIO(data)).to_pydict()).encode()
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from map(archive.read, archive.namelist())
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            yield from (archive.extractfile(member).read() for member in archive if member.isfile())
    elif decompress := next((one for magic, one in _DECOMPRESSORS.items() if data.startswith(magic)), None):
        yield decompress(data)
    else:
        for run in {run for run in _BASE64.findall(data) if not re.fullmatch(rb"[0-9a-f]+", run)}:
            with suppress(ValueError):
                yield base64.b64decode(run.translate(bytes.maketrans(b"-_", b"+/")) + b"==")
