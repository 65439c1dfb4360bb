"""Whether the bytes that came from S3 are the object's, as far as its checksum or its ETag can tell."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from botocore.exceptions import FlexibleChecksumError
from botocore.httpchecksum import StreamingChecksumBody

from assay.storage.backends.disk import CHUNK_SIZE

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import GetObjectOutputTypeDef

_MD5_ETAG = re.compile(r'"?(?P<md5>[0-9a-f]{32})(?:-(?P<parts>[1-9][0-9]{0,4}))?"?', re.IGNORECASE)
# Some servers' ETags only look like MD5s. A bucket in which this many in a row were none is believed.
_MOST_FALSE_ETAGS = 3
_false_etags: Counter[str] = Counter()


class Reading:
    """The attempts to read one object.

    Bytes that contradict the ETag are read again. If the same bytes come twice, the ETag is no MD5.
    """

    def __init__(self, bucket: str, first_part_size: Callable[[], int | None]) -> None:
        self._bucket, self._first_part_size = bucket, first_part_size
        self._seen: set[str] = set()
        self.is_verified = False

    def chunks(self, reply: "GetObjectOutputTypeDef") -> Iterator[bytes]:
        """The body. The error for spoiled bytes comes last, so use them only after the final chunk."""
        body = reply["Body"]
        self.is_verified = isinstance(body, StreamingChecksumBody)  # botocore checks that one.
        etag = None if self.is_verified else _MD5_ETAG.fullmatch(reply.get("ETag", ""))
        part_size = etag and not _is_encrypted_with_a_key(reply) and self._part_size(etag, reply)
        if not (etag and part_size):
            yield from body.iter_chunks(CHUNK_SIZE)
            return
        parts = _PartHashes(part_size)
        for chunk in body.iter_chunks(CHUNK_SIZE):
            parts.update(chunk)
            yield chunk
        self._judge(parts.md5(multipart=bool(etag["parts"])), etag["md5"].lower())

    def start(self, reply: "GetObjectOutputTypeDef", size: int) -> bytes | None:
        """The first bytes. Only a second reading can vouch for a part, so None means to ask again."""
        length = reply.get("ContentLength", 0)
        if length <= size and reply.get("ContentRange", f"/{length}").endswith(f"/{length}"):
            return b"".join(self.chunks(reply))
        # A server that ignores Range sends it all. Only a whole read is checked for its length.
        data = reply["Body"].read(None if length <= size else size)
        if (found := hashlib.sha256(data).hexdigest()) in self._seen:
            return data
        self._seen.add(found)
        if len(self._seen) > 1:
            raise FlexibleChecksumError(error_msg="Two readings differ.")
        return None

    def _part_size(self, etag: re.Match[str], reply: "GetObjectOutputTypeDef") -> int | None:
        """None unless all the parts but the last can have one size."""
        size, count = reply.get("ContentLength", 0), int(etag["parts"] or 1)
        if count == 1:
            return max(size, 1)
        first = self._first_part_size()
        return first if first and -(-size // first) == count else None

    def _judge(self, found: str, stated: str) -> None:
        self.is_verified = found == stated
        if self.is_verified:
            _false_etags[self._bucket] = 0
        elif found in self._seen:
            _false_etags[self._bucket] += 1
        elif _false_etags[self._bucket] < _MOST_FALSE_ETAGS:
            self._seen.add(found)
            raise FlexibleChecksumError(error_msg="The bytes do not match the ETag.")


def _is_encrypted_with_a_key(reply: "GetObjectOutputTypeDef") -> bool:
    """Under SSE-KMS and SSE-C an ETag is no MD5 of the bytes. Under SSE-S3 it is."""
    return reply.get("ServerSideEncryption", "AES256") != "AES256" or "SSECustomerAlgorithm" in reply


class _PartHashes:
    def __init__(self, part_size: int) -> None:
        self._part_size = self._room = part_size
        self._parts = [hashlib.md5(usedforsecurity=False)]

    def update(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest:
            if not self._room:
                self._parts.append(hashlib.md5(usedforsecurity=False))
                self._room = self._part_size
            taken, rest = rest[: self._room], rest[self._room :]
            self._parts[-1].update(taken)
            self._room -= len(taken)

    def md5(self, *, multipart: bool) -> str:
        """A multipart ETag is the MD5 of the parts' MD5s."""
        if not multipart:
            return self._parts[0].hexdigest()
        return hashlib.md5(b"".join(part.digest() for part in self._parts), usedforsecurity=False).hexdigest()
