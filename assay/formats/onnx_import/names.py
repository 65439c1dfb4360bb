"""Turn free text into the protocol's names, so that different texts stay different."""

import hashlib
import re
from collections.abc import Iterable

_LONGEST = 112
"""An Id has up to 128 characters. This leaves room for the `weights.` of a binding and for a counter."""

_ID = re.compile(rf"[A-Za-z][A-Za-z0-9_.-]{{0,{_LONGEST - 1}}}")
_FOREIGN = re.compile(r"[^A-Za-z0-9_.-]+")
_HASH_DIGITS = 24
_HASHED = re.compile(rf".*-[0-9a-f]{{{_HASH_DIGITS}}}")


def request_name(text: str) -> str:
    """Requests are named one at a time, so a hash stands in for knowing the other names."""
    if _ID.fullmatch(text) and not _HASHED.fullmatch(text):
        return text
    return f"{tidy(text, 'model', _LONGEST - _HASH_DIGITS)}-{text_hash(text)[:_HASH_DIGITS]}"


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def tidy(text: str, fallback: str, longest: int = _LONGEST) -> str:
    """An Id like the text. A long one keeps its end, which is what tells paths apart."""
    if len(text) <= longest and _ID.fullmatch(text):
        return text
    cleaned = _FOREIGN.sub("_", text).strip("_.-")[-longest:]
    if cleaned[:1].isalpha():
        return cleaned
    return f"{fallback}_{cleaned[len(fallback) + 1 - longest :]}" if cleaned else fallback


class Namespace:
    """Hands out Ids that are all different, and with `any_case` also as files on a case-blind disk."""

    def __init__(self, taken: Iterable[str] = (), *, any_case: bool = False) -> None:
        self._fold = str.lower if any_case else str
        self._taken = set(map(str.lower, taken) if any_case else taken)
        self._counters: dict[str, int] = {}

    def claim(self, text: str, fallback: str, suffix: str = "") -> str:
        stem = tidy(text, fallback, _LONGEST - len(suffix))
        name = stem + suffix
        while self._fold(name) in self._taken:
            self._counters[stem] = self._counters.get(stem, 1) + 1
            name = f"{stem}_{self._counters[stem]}{suffix}"
        self._taken.add(self._fold(name))
        return name


def assign_ids(texts: Iterable[str], fallback: str) -> dict[str, str]:
    """An Id for each text. One that already is an Id keeps its spelling."""
    ids = {text: text if _ID.fullmatch(text) else "" for text in texts}
    names = Namespace(ids.values())
    return {text: kept or names.claim(text, fallback) for text, kept in ids.items()}
