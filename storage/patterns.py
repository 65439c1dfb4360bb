"""Which paths an upload takes, by rclone's patterns and in rclone's order."""

import re
from collections.abc import Sequence

from assay.errors import UsageError

_TOKEN = re.compile(r"\\.|\{\{.*?\}\}+|\*+|\[(?:\[:\w+:\]|\\.|[^\]])+\]|.", re.DOTALL)
_WILDCARDS = {"*": "[^/]*", "**": ".*", "?": "[^/]"}
_CLASS = re.compile(r"\[:(\w+):\]")
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}


class Patterns:
    """The first rule that matches decides: includes, then excludes, then filters."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str], filters: Sequence[str]) -> None:
        rules = [(True, glob) for glob in include] + [(False, glob) for glob in exclude]
        for rule in filters:
            if rule[:2] not in ("+ ", "- "):
                raise UsageError(f"The filter {rule!r} must start with '+ ' or '- ', as in '- *.tmp'.")
            rules.append((rule[0] == "+", rule[2:]))
        rules = [(takes, f"{glob}**" if glob.endswith("/") and not takes else glob) for takes, glob in rules]
        self._rules = [(takes, glob.endswith("**"), _compiled(glob)) for takes, glob in rules]
        self._otherwise = not include

    def takes(self, path: str) -> bool:
        return next((takes for takes, _, form in self._rules if form.search(path)), self._otherwise)

    def skips(self, folder: str) -> bool:
        """Whether nothing in the folder, which ends with a slash, can be taken."""
        for takes, is_open_ended, form in self._rules:
            if takes:
                return False
            if is_open_ended and form.search(folder):
                return True
        return False


def _compiled(glob: str) -> re.Pattern[str]:
    def refusal(fault: str) -> UsageError:
        return UsageError(f"The pattern {glob!r} {fault}. Mend it; a backslash makes a character literal.")

    parts, depth = ["^" if glob.startswith("/") else "(?:^|/)"], 0
    for token in _TOKEN.findall(glob.removeprefix("/")):
        if token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("{{"):
            parts.append(f"(?:{token[2:-2]})")
        elif token in ("{", "}") or (token == "," and depth):
            depth += {"{": 1, "}": -1, ",": 0}[token]
            parts.append({"{": "(?:", "}": ")", ",": "|"}[token])
        elif token in ("[", "]", "\\") or token.startswith("***"):
            raise refusal(f"has a stray {token!r}")
        elif token.startswith("["):
            if unknown := set(_CLASS.findall(token)) - _CLASSES.keys():
                raise refusal(f"has the unknown class [:{min(unknown)}:]")
            parts.append(_CLASS.sub(lambda found: _CLASSES[found[1]], re.sub(r"^\[!", "[^", token)))
        else:
            parts.append(token if token.startswith("\\") else re.escape(token))
    if depth or not glob:
        raise refusal("has a brace with no partner" if depth else "is empty")
    try:
        return re.compile("".join(parts) + r"\Z", re.DOTALL | re.ASCII)
    except re.error as error:
        raise refusal(f"is not valid: {error.msg}") from None
