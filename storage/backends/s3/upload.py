"""Creating one S3 object: in one request or in parts, and verified by the server."""

import base64
import hashlib
import secrets
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from assay.errors import AssayError, ChangedError, StorageError
from assay.storage.backends.disk import shown
from assay.storage.backends.payload import OnBytes, Payload
from assay.storage.backends.s3.client import BRIEF, FULL, Client, Patience, head, pause, request
from assay.storage.backends.s3.errors import code_of, is_missing, status_of
from assay.storage.backends.s3.unfinished import finished_parts, unfinished_of

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

PART_SIZE = 16 << 20
MOST_PARTS = 10_000
PARTS_IN_FLIGHT = 4
MULTIPART_ATTEMPTS = 3

_WRITER = "assay-writer"


class _UploadLostError(Exception):
    """The server dropped a multipart upload, which has to begin again."""


def part_size(size: int) -> int:
    return max(PART_SIZE, -(-size // MOST_PARTS))


@dataclass(frozen=True)
class Upload:
    bucket: str
    key: str
    url: str
    """What messages call the destination."""
    writer: str = field(default_factory=lambda: secrets.token_hex(12))
    """Stored with the object. When a reply is lost and the retry finds the key taken, it tells by whom."""
    overwrites: bool = False
    """Otherwise it never takes the place of another object."""

    def send(self, payload: Payload) -> bool:
        """True if this upload made the object, false if another did."""
        if payload.size <= PART_SIZE:
            created = self.send_whole(b"".join(payload.chunks(PART_SIZE)))
            payload.on_sent(payload.size)
            return created
        for attempt in range(1, MULTIPART_ATTEMPTS + 1):
            with suppress(_UploadLostError):
                return self._send_in_parts(payload, resume=attempt == 1 and payload.digest is not None)
            # Two writers of one blob can share an upload, which vanishes when the first completes it.
            writer = request("write", self.url, self._stored_by)
            if writer is not None and (writer == self.writer or not self.overwrites):
                return writer == self.writer
            pause(attempt)
        raise StorageError(
            f"Cannot write {shown(self.url)}: the server keeps dropping the upload. "
            "Stop whatever deletes objects or unfinished uploads there, and run again."
        )

    def rehearse(self) -> None:
        """Prove the right to write, and leave no object: credentials often may not delete one."""
        self._give_up(self._begin(BRIEF))

    def headers(self, body: bytes) -> dict[str, str]:
        """Those of the request that `send_whole` makes."""
        return {
            "Content-MD5": _base64(_md5(body)),
            "If-None-Match": "*",
            f"x-amz-meta-{_WRITER}": self.writer,
        }

    def send_whole(self, body: bytes) -> bool:
        checksum = _base64(_md5(body))

        def put(client: Client) -> bool:
            call = partial(client.put_object, Body=body, ContentMD5=checksum, Metadata={_WRITER: self.writer})
            return self._commit(call) or self._stored_by(client) == self.writer

        return request("write", self.url, put)

    def abort(self, upload_id: str, patience: Patience = FULL) -> None:
        def abort(client: Client) -> None:
            try:
                client.abort_multipart_upload(Bucket=self.bucket, Key=self.key, UploadId=upload_id)
            except ClientError as error:
                if code_of(error) != "NoSuchUpload":
                    raise

        request("abort an upload of", self.url, abort, patience)

    def _send_in_parts(self, payload: Payload, *, resume: bool) -> bool:
        upload_id, finished = (resume and self._earlier_upload()) or (self._begin(), {})
        try:
            parts = self._send_parts(upload_id, payload, finished)
            created = request("write", self.url, partial(self._complete, upload_id, parts))
        except BaseException as error:
            # Otherwise the parts stay for the next attempt at this digest.
            if payload.digest is None or isinstance(error, ChangedError | _UploadLostError):
                self._give_up(upload_id)
            raise
        if not created:
            self._give_up(upload_id)
        return created

    def _earlier_upload(self) -> tuple[str, dict[int, str]] | None:
        """The one that got furthest. Credentials that may not list uploads only lose the head start."""
        with suppress(StorageError):
            earlier = unfinished_of(self.bucket, self.key)
            progress = [(one.id, finished_parts(self.bucket, one)) for one in earlier]
            return max(progress, key=lambda upload: len(upload[1]), default=None)
        return None

    def _begin(self, patience: Patience = FULL) -> str:
        def begin(client: Client) -> str:
            metadata = {_WRITER: self.writer}
            return client.create_multipart_upload(Bucket=self.bucket, Key=self.key, Metadata=metadata)[
                "UploadId"
            ]

        return request("write", self.url, begin, patience)

    def _send_parts(
        self, upload_id: str, payload: Payload, finished: dict[int, str]
    ) -> list["CompletedPartTypeDef"]:
        sent: list[CompletedPartTypeDef] = []
        in_flight: deque[Future[CompletedPartTypeDef]] = deque()
        size = part_size(payload.size)
        most = max(1, PARTS_IN_FLIGHT * PART_SIZE // size)
        with ThreadPoolExecutor(most) as threads:
            for number, body in enumerate(payload.chunks(size), start=1):
                earlier = finished.get(number, "")
                in_flight.append(
                    threads.submit(self._part, upload_id, number, body, earlier, payload.on_sent)
                )
                if len(in_flight) == most:
                    sent.append(in_flight.popleft().result())
            return sent + [part.result() for part in in_flight]

    def _part(
        self, upload_id: str, number: int, body: bytes, earlier: str, on_sent: OnBytes
    ) -> "CompletedPartTypeDef":
        """An earlier part counts only if its ETag is the MD5 of these bytes. Completion checks it again."""
        checksum = _md5(body)

        def put(client: Client) -> str:
            try:
                return client.upload_part(
                    Bucket=self.bucket,
                    Key=self.key,
                    UploadId=upload_id,
                    PartNumber=number,
                    Body=body,
                    ContentMD5=_base64(checksum),
                )["ETag"]
            except ClientError as error:
                if code_of(error) == "NoSuchUpload":
                    raise _UploadLostError from None
                raise

        is_there = earlier.strip('"') == checksum.hex()
        etag = earlier if is_there else request("write", self.url, put)
        on_sent(0 if is_there else len(body))
        return {"PartNumber": number, "ETag": etag}

    def _complete(self, upload_id: str, parts: list["CompletedPartTypeDef"], client: Client) -> bool:
        call = partial(client.complete_multipart_upload, UploadId=upload_id, MultipartUpload={"Parts": parts})
        try:
            if self._commit(call):
                return True
        except ClientError as error:
            # After a 409, S3 demands a new upload and every part again.
            if status_of(error) != 409 and code_of(error) not in ("NoSuchUpload", "InvalidPart"):
                raise
        writer = self._stored_by(client)
        if writer is None or (self.overwrites and writer != self.writer):
            raise _UploadLostError
        return writer == self.writer

    def _commit(self, call: Callable[..., Any]) -> bool:
        """Make the request that brings the object into being, unless the key is taken."""
        condition = {} if self.overwrites else {"IfNoneMatch": "*"}
        try:
            call(Bucket=self.bucket, Key=self.key, **condition)
        except ClientError as error:
            if status_of(error) == 412:
                return False
            if status_of(error) != 501:
                raise
            # This server has no conditional writes. The caller has just seen that the key is free.
            call(Bucket=self.bucket, Key=self.key)
        return True

    def _stored_by(self, client: Client) -> str | None:
        try:
            return head(client, self.bucket, self.key).get("Metadata", {}).get(_WRITER, "")
        except ClientError as error:
            if is_missing(error):
                return None
            raise

    def _give_up(self, upload_id: str) -> None:
        # Parts left behind are invisible to readers, and failing here would hide the first fault.
        with suppress(AssayError):
            self.abort(upload_id, BRIEF)


def _md5(body: bytes) -> bytes:
    return hashlib.md5(body, usedforsecurity=False).digest()


def _base64(checksum: bytes) -> str:
    return base64.b64encode(checksum).decode()
