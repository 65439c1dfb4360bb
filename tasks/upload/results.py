"""What an upload and a download report. These records are public."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class UploadedFile:
    path: str
    digest: str
    size: int
    new: bool
    """Whether the store lacked these bytes. Of equal files, only the first is new."""
    uploaded: bool
    """Whether this upload put them there."""


@dataclass(frozen=True, kw_only=True)
class UploadedBundle:
    path: str
    name: str
    version: str
    workload: str
    """The blob of the request in its stored form."""
    revision_digest: str
    contract_digest: str


@dataclass(frozen=True, slots=True, kw_only=True)
class FileFailure:
    path: str
    message: str
    invalid: bool = False
    """Whether it is a bundle that was refused, which another attempt would not mend."""


@dataclass(frozen=True, kw_only=True)
class Upload:
    files: tuple[UploadedFile, ...]
    bytes_sent: int
    manifest: str | None
    """None when there are failures: a tree is named whole or not at all."""
    tag: str | None
    bundles: tuple[UploadedBundle, ...]
    failures: tuple[FileFailure, ...]
    warnings: tuple[str, ...]
    dry_run: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class DownloadedFile:
    path: str
    digest: str
    size: int
    downloaded: bool
    """False when these bytes were at that path already."""


@dataclass(frozen=True, kw_only=True)
class Download:
    digest: str
    files: tuple[DownloadedFile, ...]
    failures: tuple[FileFailure, ...]
