"""Follow an RFC 6901 JSON Pointer."""

import re
from collections.abc import Sequence
from typing import Any

_IS_INDEX = re.compile(r"0|[1-9][0-9]{0,15}").fullmatch


def split_pointer(text: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in text.split("/")[1:])


def follow(document: Any, steps: Sequence[str]) -> tuple[int, Any]:
    """How many of the steps can be taken in plain JSON, and the value that they lead to."""
    for taken, step in enumerate(steps):
        if isinstance(document, dict) and step in document:
            document = document[step]
        elif isinstance(document, list | tuple) and _IS_INDEX(step) and int(step) < len(document):
            document = document[int(step)]
        else:
            return taken, document
    return len(steps), document
