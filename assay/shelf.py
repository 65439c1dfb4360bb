"""Mappings that keep a large fleet's records out of memory. Each look-up makes its value afresh."""

import os
import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from contextlib import suppress
from copy import copy
from typing import IO, Any, Self, TypeVar

import msgspec

from assay.outside_faults import machine_fault_in, scratch_fault

Key = TypeVar("Key")
Value = TypeVar("Value")

_MOST_IN_MEMORY = 4 << 20
_BYTES_A_WRITE = 256 << 10


class Shelf(MutableMapping[Key, Value]):
    """Only its keys are in memory. Its file has no name, so that not even a kill leaves it behind."""

    def __init__(
        self,
        encode: Callable[[Value], bytes] = pickle.dumps,
        decode: Callable[[bytes], Value] = pickle.loads,
    ) -> None:
        self._encode, self._decode = encode, decode
        self._records, self._places = _Records(), dict[Key, int]()

    @classmethod
    def of_records(cls, form: Any) -> Self:
        """For values of one type that msgspec knows, which it is quicker than pickle with."""
        return cls(msgspec.msgpack.encode, msgspec.msgpack.Decoder(form).decode)

    def encoded(self, key: Key) -> bytes:
        return self._records.read(self._places[key])

    def put_encoded(self, key: Key, data: bytes) -> None:
        """A value that is as it was takes no more room."""
        if key not in self._places or self.encoded(key) != data:
            self._places[key] = self._records.add(data)

    def copy(self) -> Self:
        """The two share their file, which only ever grows."""
        twin = copy(self)
        twin._places = dict(self._places)
        return twin

    def __getitem__(self, key: Key) -> Value:
        return self._decode(self.encoded(key))

    def __setitem__(self, key: Key, value: Value) -> None:
        self.put_encoded(key, self._encode(value))

    def __delitem__(self, key: Key) -> None:
        del self._places[key]

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class Derived(Mapping[Key, Value]):
    """The values that `make` gives for the keys."""

    def __init__(self, keys: Collection[Key], make: Callable[[Key], Value]) -> None:
        self._keys, self._make = keys, make

    def __getitem__(self, key: Key) -> Value:
        if key not in self._keys:
            raise KeyError(key)
        return self._make(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def merged(*layers: Mapping[Key, Value]) -> Mapping[Key, Value]:
    """As with `|`, a later one wins. No value is looked up until it is wanted."""
    holders = {key: layer for layer in layers for key in layer}
    return Derived(holders, lambda key: holders[key][key])


class _Records:
    """Numbered from 0. The latest wait in memory, so that the file takes few, large writes."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._starts, self._written, self._latest = array("Q", [0]), 0, bytearray()
        self._lock = threading.Lock()

    def add(self, data: bytes) -> int:
        with self._lock:
            # Once there is a file, a smaller buffer is quicker.
            room = _BYTES_A_WRITE if self._file else _MOST_IN_MEMORY
            if self._latest and len(self._latest) + len(data) > room:
                self._write_latest()
            self._latest += data
            self._starts.append(self._starts[-1] + len(data))
            return len(self._starts) - 2

    def read(self, number: int) -> bytes:
        with self._lock:
            start, end = self._starts[number : number + 2]
            if self._file and start < self._written:
                return os.pread(self._file.fileno(), end - start, start)
            return bytes(self._latest[start - self._written : end - self._written])

    def _write_latest(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, _close, self._file)
            self._file.seek(self._written)
            self._file.write(self._latest)
            self._file.flush()
        except OSError as error:
            raise machine_fault_in(error) or scratch_fault(str(error.strerror)) from None
        self._written, self._latest = self._starts[-1], bytearray()


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, it tries once more to write what `add` could not.
        file.close()
