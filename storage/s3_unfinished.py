"""Multipart uploads that were begun and never completed, and the parts that they hold."""

from collections.abc import Iterator
from typing import Any

from assay.storage.backend import Unfinished
from assay.storage.s3_client import request


def unfinished_uploads(bucket: str, prefix: str) -> Iterator[Unfinished]:
    """With their keys in the bucket. MinIO answers only for a whole key or for no prefix at all."""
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
    parts: dict[int, str] = {}
    while True:
        page = request("list", f"s3://{bucket}/{upload.key}", lambda client: client.list_parts(**query))
        known = len(parts)
        parts |= {part["PartNumber"]: part["ETag"] for part in page.get("Parts", ())}
        # Some servers repeat their token, or the whole page.
        if len(parts) == known or not page.get("IsTruncated"):
            return parts
        query["PartNumberMarker"] = max(parts)
