"""The MinIO and the random files that the upload benchmarks share."""

import os
import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.minio import ACCESS_KEY, SECRET_KEY, find_minio, running_minio

_BLOCK = 8 << 20
_FILES_IN_A_FOLDER = 1000


@dataclass(frozen=True)
class Rig:
    endpoint: str
    client: Any

    @property
    def environment(self) -> dict[str, str]:
        """Nothing of the caller's own AWS account, proxy or Prefect API."""
        return {
            "PATH": os.environ["PATH"],
            "HOME": os.devnull,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextmanager
    def bucket(self) -> Iterator[str]:
        """An empty one. Its large objects are deleted afterwards, to spare the disk."""
        name = f"benchmark-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        yield name
        for found in self._objects(name):
            if found["Size"] > _BLOCK:
                self.client.delete_object(Bucket=name, Key=found["Key"])

    def bytes_in(self, bucket: str) -> int:
        return sum(found["Size"] for found in self._objects(bucket))

    def _objects(self, bucket: str) -> Iterator[Any]:
        for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket):
            yield from page.get("Contents", ())


@contextmanager
def open_rig() -> Iterator[Rig]:
    with (
        TemporaryDirectory(prefix="assay-minio-") as folder,
        running_minio(find_minio(), Path(folder)) as server,
    ):
        yield Rig(server.endpoint, server.client)


@contextmanager
def make_files(count: int, size: int) -> Iterator[Path]:
    """No two are equal, so none is spared."""
    draw = random.Random(count)
    with TemporaryDirectory(prefix="assay-files-") as folder:
        for number in range(count):
            path = Path(folder, str(number // _FILES_IN_A_FOLDER), f"{number}.bin")
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                file.writelines(draw.randbytes(min(_BLOCK, size - at)) for at in range(0, size, _BLOCK))
        yield Path(folder)
