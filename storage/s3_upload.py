"""Creating one S3 object: in one request or in parts, verified by the server, never over another."""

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

from assay.errors import AssayError, StorageError
from assay.storage.disk import shown
from assay.storage.payload import Payload
from assay.storage.s3_client import BRIEF, FULL, Client, Patience, pause, request
from assay.storage.s3_errors import code_of, is_missing, status_of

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

    def send(self, payload: Payload) -> bool:
        """True if this upload made the object, false if another did."""
        if payload.size <= PART_SIZE:
            return self._send_whole(b"".join(payload.chunks(PART_SIZE)))
        for attempt in range(1, MULTIPART_ATTEMPTS + 1):
            with suppress(_UploadLostError):
                return self._send_in_parts(payload)
            pause(attempt)
        raise StorageError(
            f"Cannot write {shown(self.url)}: the server keeps dropping the upload. "
            "Stop whatever deletes objects or unfinished uploads there, and run again."
        )

    def rehearse(self) -> None:
        """Prove the right to write, and leave no object: credentials often may not delete one."""
        self._abort(self._begin(BRIEF))

    def _send_whole(self, body: bytes) -> bool:
        checksum = _md5(body)

        def put(client: Client) -> bool:
            call = partial(client.put_object, Body=body, ContentMD5=checksum, Metadata={_WRITER: self.writer})
            return self._commit(call) or self._stored_by(client) == self.writer

        return request("write", self.url, put)

    def _send_in_parts(self, payload: Payload) -> bool:
        upload_id, created = self._begin(), False
        try:
            parts = self._send_parts(upload_id, payload)
            created = request("write", self.url, partial(self._complete, upload_id, parts))
        finally:
            if not created:
                self._abort(upload_id)
        return created

    def _begin(self, patience: Patience = FULL) -> str:
        def begin(client: Client) -> str:
            metadata = {_WRITER: self.writer}
            return client.create_multipart_upload(Bucket=self.bucket, Key=self.key, Metadata=metadata)[
                "UploadId"
            ]

        return request("write", self.url, begin, patience)

    def _send_parts(self, upload_id: str, payload: Payload) -> list["CompletedPartTypeDef"]:
        sent: list[CompletedPartTypeDef] = []
        in_flight: deque[Future[CompletedPartTypeDef]] = deque()
        with ThreadPoolExecutor(PARTS_IN_FLIGHT) as threads:
            for number, body in enumerate(payload.chunks(part_size(payload.size)), start=1):
                send = partial(self._send_part, upload_id, number, body)
                in_flight.append(threads.submit(request, "write", self.url, send))
                if len(in_flight) == PARTS_IN_FLIGHT:
                    sent.append(in_flight.popleft().result())
            return sent + [part.result() for part in in_flight]

    def _send_part(self, upload_id: str, number: int, body: bytes, client: Client) -> "CompletedPartTypeDef":
        try:
            reply = client.upload_part(
                Bucket=self.bucket,
                Key=self.key,
                UploadId=upload_id,
                PartNumber=number,
                Body=body,
                ContentMD5=_md5(body),
            )
        except ClientError as error:
            if code_of(error) == "NoSuchUpload":
                raise _UploadLostError from None
            raise
        return {"PartNumber": number, "ETag": reply["ETag"]}

    def _complete(self, upload_id: str, parts: list["CompletedPartTypeDef"], client: Client) -> bool:
        call = partial(client.complete_multipart_upload, UploadId=upload_id, MultipartUpload={"Parts": parts})
        try:
            if self._commit(call):
                return True
        except ClientError as error:
            # After a 409, S3 demands a new upload and every part again.
            if status_of(error) != 409 and code_of(error) != "NoSuchUpload":
                raise
        writer = self._stored_by(client)
        if writer is None:
            raise _UploadLostError
        return writer == self.writer

    def _commit(self, call: Callable[..., Any]) -> bool:
        """Make the request that brings the object into being, unless the key is taken."""
        try:
            call(Bucket=self.bucket, Key=self.key, IfNoneMatch="*")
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
            return client.head_object(Bucket=self.bucket, Key=self.key).get("Metadata", {}).get(_WRITER, "")
        except ClientError as error:
            if is_missing(error):
                return None
            raise

    def _abort(self, upload_id: str) -> None:
        def abort(client: Client) -> None:
            client.abort_multipart_upload(Bucket=self.bucket, Key=self.key, UploadId=upload_id)

        # Parts left behind are invisible to readers, and failing here would hide the first fault.
        with suppress(AssayError):
            request("write", self.url, abort, BRIEF)


def _md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
