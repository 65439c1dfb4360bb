"""An S3 prefix as a back end."""

import hashlib
import re
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.protocol.hashing import PREFIX
from assay.storage.backends.base import Backend, Entry, Unfinished, require_plain
from assay.storage.backends.disk import replacing, shown
from assay.storage.backends.parallel import all_of, each
from assay.storage.backends.payload import OnBytes, open_payload, uncounted
from assay.storage.backends.s3.client import BRIEF, FULL, Client, Patience, connect, head, request
from assay.storage.backends.s3.direct import direct_to
from assay.storage.backends.s3.errors import NOT_S3, SILENT, failure, is_missing, is_passing, status_of
from assay.storage.backends.s3.integrity import Reading
from assay.storage.backends.s3.unfinished import unfinished_under
from assay.storage.backends.s3.upload import Upload

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

PAGE_SIZE = 1000
CHECK_TIMEOUT_S = 8.0
WORTH_A_PAGE = 100
"""A page of a listing costs about as much as this many HEAD requests."""

_BUCKET = re.compile(r"[A-Za-z0-9._-]{1,255}")
# Consoles end a folder marker with a slash; Hadoop has its own spelling.
_FOLDER_MARKERS = ("/", "_$folder$")


class S3Backend(Backend):
    def __init__(self, url: str) -> None:
        """The URL is literal, as for the AWS CLI: `%20` is three characters."""
        self._bucket, _, prefix = url[len("s3://") :].partition("/")
        if not _BUCKET.fullmatch(self._bucket):
            # The name is not quoted, because `key:secret@bucket` is one way to get here.
            raise UsageError(
                "The S3 URL has no valid bucket name. Write s3://bucket/prefix; the server's address goes "
                "in AWS_ENDPOINT_URL, and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self._root = _as_folder(prefix.lstrip("/"))
        self.location = f"s3://{self._bucket}/{self._root}".rstrip("/")

    def check(self, *, write: bool) -> None:
        connect()
        outcome: Future[None] = Future()

        def probe() -> None:
            try:
                self._probe(write=write)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        # Socket time-outs bound neither a name look-up, nor a host with many addresses, nor a trickle.
        threading.Thread(target=probe, name="assay-s3-check", daemon=True).start()
        try:
            outcome.result(CHECK_TIMEOUT_S)
        except TimeoutError:
            raise self._failure("open", SILENT) from None

    def list(self, prefix: str = "") -> Iterator[Entry]:
        folder = self._root + _as_folder(prefix)
        token: str | None = None
        tokens_seen = set()
        while True:
            page = self._page(folder, token, size=PAGE_SIZE)
            for found in page.get("Contents", ()):
                if not found["Key"].endswith(_FOLDER_MARKERS):
                    key = found["Key"].removeprefix(self._root)
                    yield self._entry(key, found["Size"], found.get("ETag"), found.get("LastModified"))
            if not page["IsTruncated"]:
                return
            token = page.get("NextContinuationToken")
            if not token or token in tokens_seen:
                raise self._failure("list", "{endpoint} gives no way to the next page. Upgrade the server")
            tokens_seen.add(token)

    def stat(self, key: str) -> Entry | None:
        def look(client: Client) -> Entry | None:
            try:
                found = head(client, self._bucket, self._root + key)
            except ClientError as error:
                if is_missing(error):
                    return None
                raise
            return self._entry(key, found.get("ContentLength"), found.get("ETag"), found.get("LastModified"))

        if not key or key.endswith(_FOLDER_MARKERS):
            return None
        return request("read", self._url(key), look)

    def sizes(self, keys: Collection[str]) -> dict[str, int]:
        wanted, found, done = sorted(keys), dict[str, int](), 0
        folders = {key.rpartition("/")[0] for key in wanted}
        folder = self._root + (folders.pop() if len(folders) == 1 else "")
        # Each page starts at the next key in question, for as long as pages settle enough keys.
        while len(wanted) - done >= WORTH_A_PAGE:
            page = self._page(_as_folder(folder), None, size=PAGE_SIZE, after=self._root + wanted[done][:-1])
            listed = {one["Key"].removeprefix(self._root): one["Size"] for one in page.get("Contents", ())}
            end = bisect_right(wanted, max(listed, default=""), done) if page["IsTruncated"] else len(wanted)
            found |= {key: listed[key] for key in wanted[done:end] if key in listed}
            settled, done = end - done, end
            if settled < WORTH_A_PAGE:
                break
        rest = wanted[done:]
        direct = direct_to(self._bucket, self._root) if len(rest) > 1 else None

        def size_of(key: str) -> int | None:
            if direct and (reply := direct.send("HEAD", key, {})):
                if reply.status == 404:
                    return None
                if reply.status == 200 and (length := reply.getheader("Content-Length", "")).isdecimal():
                    return int(length)
            return entry.size if (entry := self.stat(key)) else None

        asked = zip(rest, all_of(each(size_of, rest)), strict=True)
        return found | {key: size for key, size in asked if size is not None}

    def read(self, key: str) -> bytes:
        return self.read_part(key, 0, None)

    def read_part(self, key: str, start: int, size: int | None) -> bytes:
        part: dict[str, Any] = {} if size is None else {"Range": f"bytes={start}-{start + size - 1}"}
        reading = self._reading(key)

        def get(client: Client) -> bytes | None:
            try:
                reply = client.get_object(Bucket=self._bucket, Key=self._root + key, **part)
            except ClientError as error:
                if is_missing(error):
                    raise NotFoundError(f"{shown(self._url(key))} does not exist.") from None
                raise
            with closing(reply["Body"]):
                if size and start and "ContentRange" not in reply:  # The server ignores Range.
                    return b"".join(reading.chunks(reply))[start : start + size]
                return b"".join(reading.chunks(reply)) if size is None else reading.start(reply, size)

        while (data := request("read", self._url(key), get)) is None:
            continue
        return data

    def _reading(self, key: str) -> Reading:
        def first_part_size(client: Client) -> int | None:
            try:
                found = client.head_object(Bucket=self._bucket, Key=self._root + key, PartNumber=1)
            except ClientError as error:
                if is_passing(error):
                    raise
                return None  # Not every server knows that question.
            return found.get("ContentLength")

        return Reading(self._bucket, cache(lambda: first_part_size(connect())))

    def download(self, entry: Entry, target: Path, on_read: OnBytes = uncounted) -> bool:
        def start() -> Callable[[bytes], object]:
            file.seek(0)
            file.truncate()
            return lambda chunk: on_read(file.write(chunk))

        with replacing(target) as file:
            return self._stream(entry, start)

    def digest_of(self, entry: Entry, on_read: OnBytes = uncounted) -> str:
        hasher = hashlib.sha256()

        def start() -> Callable[[bytes], object]:
            nonlocal hasher
            hasher = hashlib.sha256()
            return take

        def take(chunk: bytes) -> None:
            hasher.update(chunk)
            on_read(len(chunk))

        self._stream(entry, start)
        return PREFIX + hasher.hexdigest()

    def _stream(self, entry: Entry, start: Callable[[], Callable[[bytes], object]]) -> bool:
        """Whether the bytes are verified. Each attempt calls `start` for a function that takes the chunks."""
        url, reading = self._url(entry.key), self._reading(entry.key)
        changed = ChangedError(f"{shown(url)} changed after it was listed. Run again.")

        def get(client: Client) -> None:
            try:
                reply = client.get_object(
                    Bucket=self._bucket, Key=self._root + entry.key, IfMatch=f'"{entry.version}"'
                )
            except ClientError as error:
                if is_missing(error) or status_of(error) == 412:
                    raise changed from None
                raise
            with closing(reply["Body"]):
                # Some servers ignore If-Match.
                if _version(reply.get("ETag", entry.version)) != entry.version:
                    raise changed
                take, size = start(), 0
                for chunk in reading.chunks(reply):
                    take(chunk)
                    size += len(chunk)
            if size != entry.size:
                raise changed

        request("read", url, get)
        return reading.is_verified

    def create(
        self, key: str, data: bytes | Path, *, digest: str | None = None, on_sent: OnBytes = uncounted
    ) -> bool:
        require_plain(key)
        # The write is conditional too, but some servers ignore the condition.
        if self.stat(key) is not None:
            return False
        with open_payload(data, digest, on_sent) as payload:
            return self._upload(key).send(payload)

    def create_many(self, files: Mapping[str, bytes]) -> dict[str, bool | StorageError]:
        def put(key: str) -> bool:
            require_plain(key)
            upload = self._upload(key)
            reply = direct and direct.send("PUT", key, upload.headers(files[key]), files[key])
            if reply and (reply.status == 412 or (reply.status == 200 and reply.getheader("ETag"))):
                return reply.status == 200
            return upload.send_whole(files[key])

        try:
            direct = direct_to(self._bucket, self._root) if len(files) > 1 else None
        except StorageError as error:
            return dict.fromkeys(files, error)
        return dict(zip(files, each(put, [*files]), strict=True))

    def replace(self, key: str, data: bytes | Path, *, digest: str | None = None) -> None:
        require_plain(key)
        with open_payload(data, digest) as payload:
            replace(self._upload(key), overwrites=True).send(payload)

    def delete(self, keys: Sequence[str]) -> None:
        # One request each, since servers disagree on the checksum that a bulk delete needs.
        def delete(key: str) -> None:
            name = self._root + key
            request("delete", self._url(key), lambda s3: s3.delete_object(Bucket=self._bucket, Key=name))

        all_of(each(delete, keys))

    def unfinished(self) -> Iterator[Unfinished]:
        for upload in unfinished_under(self._bucket, self._root):
            yield replace(upload, key=upload.key.removeprefix(self._root))

    def discard(self, write: Unfinished) -> None:
        self._upload(write.key).abort(write.id)

    def _upload(self, key: str) -> Upload:
        return Upload(self._bucket, self._root + key, self._url(key))

    def local_path(self, key: str) -> None:
        return None

    def _probe(self, *, write: bool) -> None:
        is_empty = not self._page(self._root, None, size=1, patience=BRIEF).get("Contents")
        if self._root and is_empty and request("open", self.location, self._root_is_file, BRIEF):
            raise StorageError(f"{shown(self.location)} is a file, not a prefix. Give s3://bucket/prefix.")
        if write:
            Upload(self._bucket, f"{self._root}.assay-check.tmp", self.location).rehearse()

    def _root_is_file(self, client: Client) -> bool:
        try:
            found = client.head_object(Bucket=self._bucket, Key=self._root.rstrip("/"))
        except ClientError:
            # Besides a 404: a policy for `prefix/*` denies the key `prefix`.
            return False
        # Some tools mark a folder with an empty object of its name.
        return found.get("ContentLength", 0) > 0

    def _page(
        self, folder: str, token: str | None, *, size: int, after: str = "", patience: Patience = FULL
    ) -> "ListObjectsV2OutputTypeDef":
        query: dict[str, Any] = {"Bucket": self._bucket, "Prefix": folder, "MaxKeys": size}
        if after:
            query["StartAfter"] = after
        if token:
            query["ContinuationToken"] = token
        page = request("list", self.location, lambda client: client.list_objects_v2(**query), patience)
        # botocore reads any well-formed web page as a listing with no objects.
        if "IsTruncated" not in page:
            raise self._failure("list", NOT_S3)
        return page

    def _entry(self, key: str, size: int | None, etag: str | None, modified: datetime | None) -> Entry:
        version = _version(etag or "")
        # With no version, a changed file would pass for the one that was seen last night.
        if size is None or not version:
            raise self._failure("read", "{endpoint} gives no size or no ETag for a file. Turn its ETags on")
        return Entry(key, size, version, modified.timestamp() if modified else time.time())

    def _url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def _failure(self, action: str, cause: str) -> StorageError:
        return failure(action, self.location, cause, connect().meta.endpoint_url)


def _as_folder(prefix: str) -> str:
    """The closing slash is what keeps `models` from matching `models-old/`."""
    prefix = prefix.rstrip("/")
    return prefix and f"{prefix}/"


def _version(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')
