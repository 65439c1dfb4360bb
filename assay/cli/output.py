"""Output that needs no terminal library: plain lines and JSON."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import assay
from assay.text import counted, one_line

_NONFINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


def print_result(result: Any, lines: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_lines(lines)


def print_lines(lines: Iterable[str]) -> None:
    """Lines quote users' text, so whatever would steer a terminal is spelled out."""
    for line in lines:
        print(one_line(line))


def finding_lines(path: str, valid: bool, findings: Sequence["assay.Finding"]) -> Iterator[str]:
    """As a compiler would print them."""
    for finding in findings:
        yield f"{path}: {finding.severity} {finding.code} at {finding.pointer or '/'}"
        yield f"    {finding.message}"
        yield f"    repair: {finding.repair}"
    errors = sum(finding.severity == "error" for finding in findings)
    counts = {"error": errors, "warning": len(findings) - errors}
    parts = ["valid" if valid else "not valid", *(counted(n, noun) for noun, n in counts.items() if n)]
    yield f"{path}: {', '.join(parts)}"


def escaped_json(text: str) -> str:
    """The same JSON in ASCII, which no terminal acts on and no encoding spoils."""
    import json

    return re.sub("[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), text)


def print_json(content: Any) -> None:
    """One line of strict JSON. NaN and the infinities are strings, as in a graph document."""
    import json

    import msgspec

    print(json.dumps(_spelled(msgspec.to_builtins(content, enc_hook=str)), allow_nan=False))


def _spelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled(member) for member in value]
    if isinstance(value, float) and not math.isfinite(value):
        return _NONFINITE.get(value, "NaN")
    return value


def wrote_reproducer(folder: object) -> str:
    return f"Wrote {folder}. It holds real weights and inputs: check before you share it."
