"""The `data.json` in which the model zoo states tolerances. Other programs use that name too."""

import json
import re
from pathlib import Path

from assay.errors import InvalidModelError
from assay.formats.samples.matching import reading
from assay.text import decode_text

TOLERANCE_FILE = "data.json"
MAX_TOLERANCE_BYTES = 2**20
"""A larger file of that name is a data set."""

_KEYS = ("rtol", "atol")
_LIKE_A_KEY = r"(?i)\b(?:r|a|rel|abs|relative|absolute)[ _-]?tol(?:erance)?"


def read_tolerances(path: Path) -> dict[str, float]:
    """Whichever of `rtol` and `atol` it states. A file that speaks of neither is someone else's."""
    with reading(path.name):
        data = path.read_bytes()
        try:
            pairs = json.loads(decode_text(data), object_pairs_hook=tuple)
        except (ValueError, RecursionError) as error:
            if re.search(rf"{_LIKE_A_KEY}\W{{0,3}}[:=]".encode(), data.replace(b"\0", b"")):
                raise InvalidModelError(f"It is not JSON: {error}.") from None
            return {}
        stated: dict[str, object] = {}
        for key, value in pairs if isinstance(pairs, tuple) else ():
            if key in stated:
                raise InvalidModelError(f"It states {key} twice. Remove one.")
            if key in _KEYS:
                stated[key] = value
            elif re.fullmatch(_LIKE_A_KEY, key):
                raise InvalidModelError(f"It has the key {key!r}. Name the tolerances rtol and atol.")
        return {key: _number(key, value) for key, value in stated.items() if value is not None}


def _number(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise InvalidModelError(f"Its {key} must be a finite number, 0 or more, not {value!r}.")
    return float(value)
