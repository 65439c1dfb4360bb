"""Find a bundle's local values, which lie in its `private/` folder."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from assay.errors import InvalidModelError, MissingValueError
from assay.formats import impostors
from assay.formats.safetensors_file import StoredValue, open_bytes, read_safetensors
from assay.formats.tensor_files import MAX_NPZ_BYTES, read_npy
from assay.formats.values import Array
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.hashing import digest_bytes, digest_file

_FILE_STEM = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")


class PrivateValues:
    """The binding `B` is `B.npy`, and `B.key` is the tensor `key` of `B.safetensors` or `B.npz`.

    A value that is not there raises `MissingValueError`, and a bad file `InvalidModelError`.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._headers: dict[str, dict[str, StoredValue]] = {}
        self._digests: dict[Path, str] = {}

    def find(self, binding: str, digest: str | None = None) -> StoredValue:
        """The value with its type. One in a safetensors file stays on disk until its bytes are asked for.

        A source's `digest` must be that of the file, or of the value's own data.
        """
        stem, dot, key = binding.partition(".")
        names = [f"{stem}.safetensors", f"{stem}.npz"] if dot else [f"{stem}.npy"]
        paths = [self._folder / name for name in names if self._folder and _FILE_STEM.fullmatch(stem)]
        present = [path for path in paths if path.is_file()]
        for path in present:
            if (found := self._look_in(path, key)) is not None:
                if digest is not None:
                    self._verify(path, found, digest)
                return found
        places = " or ".join(f"private/{name}" for name in [path.name for path in present] or names)
        cause = f"there is no tensor {key!r} in {places}" if present else f"the bundle has no {places}"
        raise MissingValueError(f"The local value {binding} is not available: {cause}. Put it there.")

    def _verify(self, path: Path, value: StoredValue, digest: str) -> None:
        if path not in self._digests:
            self._digests[path] = digest_file(path)
        if digest != self._digests[path] and digest != digest_bytes(value.data()):
            raise InvalidModelError(
                f"private/{path.name} does not have the digest that the example states. "
                "Restore the file, or state its new digest."
            )

    def _look_in(self, path: Path, key: str) -> StoredValue | None:
        label = f"private/{path.name}"
        try:
            if path.suffix == ".npy":
                return stored_npy(path, label)
            if path.suffix == ".npz":
                return stored_npz_member(path, key, label)
            if path.name not in self._headers:
                self._headers[path.name] = read_safetensors(path, label)
            return self._headers[path.name].get(key)
        except OSError as error:
            raise_if_machine_fault(error)
            raise InvalidModelError(f"{label} cannot be read: {error.strerror}.") from error


def stored_npy(source: Path | bytes, label: str) -> StoredValue:
    def load() -> Array:
        with _reading(source, label), open_bytes(source) as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            return read_npy(file, size)

    return _reloading(load, label)


def stored_npz_member(source: Path | bytes, key: str, label: str) -> StoredValue | None:
    def load() -> Array:
        with _reading(source, label), open_bytes(source) as file, zipfile.ZipFile(file) as archive:
            member = archive.getinfo(f"{key}.npy")
            if member.file_size > MAX_NPZ_BYTES:
                raise InvalidModelError(f"It expands beyond the limit of {MAX_NPZ_BYTES >> 30} GiB.")
            with archive.open(member) as content:
                return read_npy(content, member.file_size)

    try:
        return _reloading(load, label)
    except KeyError:
        return None


def npz_keys(source: Path | bytes, label: str) -> list[str]:
    with _reading(source, label), open_bytes(source) as file, zipfile.ZipFile(file) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _reloading(load: Callable[[], Array], label: str) -> StoredValue:
    """A large array is dropped and read again when needed, so that a checkpoint is never all in memory."""
    array = load()
    try:
        first = StoredValue.of(array)
    except (ValueError, TypeError, KeyError, NotImplementedError):
        raise InvalidModelError(
            f"{label} holds numpy's type {array.dtype}, which ONNX lacks. "
            "Save bfloat16 and smaller floats as safetensors."
        ) from None
    if first.size <= 2**20:
        return first
    return StoredValue(
        first.data_type, first.shape, first.size, lambda: StoredValue.of(load()).chunks(), first.format
    )


@contextmanager
def _reading(source: Path | bytes, label: str) -> Iterator[None]:
    if isinstance(source, Path):
        impostors.refuse_placeholder(source, label)
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{label} cannot be used. {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise InvalidModelError(
            f"{label} is truncated, or not an npz file. Write it with numpy.savez."
        ) from None
