"""Files to upload, and a look at a store that does not rely on the code under test to judge it."""

import hashlib
import random

from assay.storage.backends.locations import open_backend
from tests.fleets import write

MIB = 1 << 20


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def key_of(data):
    return "blobs/sha256/" + hashlib.sha256(data).hexdigest()


def plant(folder, files):
    for name, data in files.items():
        write(folder / name, data)
    return folder


def random_files(count, seed=0, size=300):
    draw = random.Random(seed)
    return {f"d{number % 3}/f{number}.bin": draw.randbytes(size) for number in range(count)}


def keys_in(location, folder=""):
    return [entry.key for entry in open_backend(str(location)).list(folder)]


def true_blobs(location):
    """The contents of all the blobs, each of which must have its name as its SHA-256."""
    backend = open_backend(str(location))
    blobs = {key: backend.read(key) for key in keys_in(location, "blobs")}
    assert [key for key, data in blobs.items() if key != key_of(data)] == []
    return set(blobs.values())
