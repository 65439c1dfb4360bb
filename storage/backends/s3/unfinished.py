"""Multipart uploads that were begun and never completed, and the parts that they hold."""

from collections.abc import Iterator
from typing import Any

from assay.errors import OutageError, StorageError
from assay.storage.backends.base import Unfinished
from assay.storage.backends.s3.client import request

PARTS_IN_A_PAGE = 1000


def unfinished_of(bucket: str, key: str) -> list[Unfinished]:
    return [upload for upload in _listed(bucket, key) if upload.key == key]


def unfinished_under(bucket: str, prefix: str) -> list[Unfinished]:
    """MinIO answers truly only for a whole key. For no prefix at all, it gives those of every bucket."""
    keys = {upload.key for upload in _listed(bucket, prefix)}
    if prefix and not keys:
        try:
            keys = {upload.key for upload in _listed(bucket, "") if upload.key.startswith(prefix)}
        except StorageError as error:  # A policy may allow the prefix alone.
            if isinstance(error, OutageError):
                raise
    return [upload for key in sorted(keys) for upload in unfinished_of(bucket, key)]


def _listed(bucket: str, prefix: str) -> Iterator[Unfinished]:
    query: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix}
    url, seen = f"s3://{bucket}/{prefix}", set()
    while True:
        page = request("list", url, lambda client: client.list_multipart_uploads(**query))
        fresh = [upload for upload in page.get("Uploads", ()) if upload["UploadId"] not in seen]
        for upload in fresh:
            seen.add(upload["UploadId"])
            yield Unfinished(upload["Key"], upload["UploadId"], upload["Initiated"].timestamp())
        if not fresh or not page.get("IsTruncated"):
            return
        query["KeyMarker"] = page.get("NextKeyMarker") or fresh[-1]["Key"]
        query["UploadIdMarker"] = page.get("NextUploadIdMarker") or fresh[-1]["UploadId"]


def finished_parts(bucket: str, upload: Unfinished) -> dict[int, str]:
    """The ETag of each part, by number."""
    query: dict[str, Any] = {"Bucket": bucket, "Key": upload.key, "UploadId": upload.id}
    query["MaxParts"] = PARTS_IN_A_PAGE
    parts: dict[int, str] = {}
    while True:
        page = request("list", f"s3://{bucket}/{upload.key}", lambda client: client.list_parts(**query))
        known = len(parts)
        parts |= {part["PartNumber"]: part["ETag"] for part in page.get("Parts", ())}
        # Some servers repeat a page, and MinIO 2025.01 crashes if asked for the parts after the last.
        if len(parts) - known < PARTS_IN_A_PAGE or not page.get("IsTruncated"):
            return parts
        query["PartNumberMarker"] = max(parts)
