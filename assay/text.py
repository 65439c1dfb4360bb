"""Wording that messages share, and the reading of text files as people save them."""

import codecs
import difflib
import re
from collections.abc import Iterable

# Control characters, the marks that reverse the direction of text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def decode_text(data: bytes) -> str:
    """UTF-8 with or without a byte-order mark, or the UTF-16 that Windows PowerShell writes."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, with a space before it; empty when none is close."""
    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), names, n=1)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    """Users' text with whatever would steer a terminal spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def storable(text: str) -> str:
    """The text with the undecodable bytes of a file name spelled out, so that it encodes as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def is_storable(text: str) -> bool:
    return storable(text) == text


def size_of(size: float) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return f"{size:.0f} B"
