"""Paths that a model or an archive states for its own files."""

import posixpath
import re


def leaves_folder(relative: str) -> bool:
    """Whether a path is absolute or climbs above its start, on any operating system."""
    path = posixpath.normpath(relative.replace("\\", "/"))
    return "\0" in path or path.split("/")[0] in ("", "..") or re.match(r"[A-Za-z]:", path) is not None
