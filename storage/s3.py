"""An S3 prefix as a back end."""

import re
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from assay.errors import ChangedError, NotFoundError, StorageError, UsageError
from assay.storage.backend import Backend, Entry, require_plain
from assay.storage.disk import CHUNK_SIZE, replacing, shown
from assay.storage.payload import open_payload
from assay.storage.s3_client import BRIEF, FULL, Client, Patience, connect, request
from assay.storage.s3_errors import NOT_S3, SILENT, failure, is_missing, status_of
from assay.storage.s3_upload import Upload

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef

PAGE_SIZE = 1000
CHECK_TIMEOUT_S = 8.0

_BUCKET = re.compile(r"[A-Za-z0-9._-]{1,255}")
# Consoles end a folder marker with a slash; Hadoop has its own spelling.
_FOLDER_MARKERS = ("/", "_$folder$")


class S3Backend(Backend):
    def __init__(self, path: str) -> None:
        """`path` is what follows `s3://`. It is literal, as for the AWS CLI: `%20` is three characters."""
        self._bucket, _, prefix = path.partition("/")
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
                    yield self._entry(found["Key"].removeprefix(self._root), found["Size"], found.get("ETag"))
            if not page["IsTruncated"]:
                return
            token = page.get("NextContinuationToken")
            if not token or token in tokens_seen:
                raise self._failure("list", "{endpoint} gives no way to the next page. Upgrade the server")
            tokens_seen.add(token)

    def stat(self, key: str) -> Entry | None:
        def head(client: Client) -> Entry | None:
            try:
                found = client.head_object(Bucket=self._bucket, Key=self._root + key)
            except ClientError as error:
                if is_missing(error):
                    return None
                raise
            return self._entry(key, found.get("ContentLength"), found.get("ETag"))

        if not key or key.endswith(_FOLDER_MARKERS):
            return None
        return request("read", self._url(key), head)

    def read(self, key: str) -> bytes:
        return self._read(key, None)

    def read_start(self, key: str, size: int) -> bytes:
        return self._read(key, size)

    def _read(self, key: str, size: int | None) -> bytes:
        part: dict[str, Any] = {} if size is None else {"Range": f"bytes=0-{size - 1}"}

        def get(client: Client) -> bytes:
            try:
                reply = client.get_object(Bucket=self._bucket, Key=self._root + key, **part)
            except ClientError as error:
                if is_missing(error):
                    raise NotFoundError(f"{shown(self._url(key))} does not exist.") from None
                raise
            with closing(reply["Body"]) as body:
                # A server that ignores Range sends it all. Only a whole read is checked for its length.
                return body.read() if size is None or reply["ContentLength"] <= size else body.read(size)

        return request("read", self._url(key), get)

    def download(self, entry: Entry, target: Path) -> None:
        url = self._url(entry.key)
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
            with closing(reply["Body"]) as body:
                # Some servers ignore If-Match.
                if _version(reply.get("ETag", entry.version)) != entry.version:
                    raise changed
                file.seek(0)
                file.truncate()
                shutil.copyfileobj(body, file, CHUNK_SIZE)

        with replacing(target) as file:
            request("read", url, get)
            if file.tell() != entry.size:
                raise changed

    def create(self, key: str, data: bytes | Path, *, digest: str | None = None) -> bool:
        require_plain(key)
        # The write is conditional too, but some servers ignore the condition.
        if self.stat(key) is not None:
            return False
        with open_payload(data, digest) as payload:
            return Upload(self._bucket, self._root + key, self._url(key)).send(payload)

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
        self, folder: str, token: str | None, *, size: int, patience: Patience = FULL
    ) -> "ListObjectsV2OutputTypeDef":
        query: dict[str, Any] = {"Bucket": self._bucket, "Prefix": folder, "MaxKeys": size}
        if token:
            query["ContinuationToken"] = token
        page = request("list", self.location, lambda client: client.list_objects_v2(**query), patience)
        # botocore reads any well-formed web page as a listing with no objects.
        if "IsTruncated" not in page:
            raise self._failure("list", NOT_S3)
        return page

    def _entry(self, key: str, size: int | None, etag: str | None) -> Entry:
        version = _version(etag or "")
        # With no version, a changed file would pass for the one that was seen last night.
        if size is None or not version:
            raise self._failure("read", "{endpoint} gives no size or no ETag for a file. Turn its ETags on")
        return Entry(key, size, version)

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
