"""Tell a webhook of a run's new regressions. No message repeats its URL, which is a secret."""

import time
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

import msgspec

from assay.fidelity.results import Run
from assay.report.message import new_regressions_message

_SECONDS_OF_SILENCE = 10
# Tomorrow these regressions are no longer new, so a passing fault is worth another try.
_PAUSES = (0.5, 2.0)
# The statuses with which a service refuses the body itself. Google Chat does for any field that it lacks.
_BODY_REFUSED = frozenset({400, 413, 422})


@dataclass(frozen=True)
class _Fault:
    cause: str
    may_pass: bool
    """Another try could go better."""
    status: int | None = None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, drop the message, and call that a success."""

    def redirect_request(self, *arguments: Any, **named: Any) -> None:
        return None


def notify(url: str, run: Run) -> list[str]:
    """A warning, if the webhook could not be told."""
    if not url.lower().startswith(("https://", "http://")):
        return ["The webhook is told nothing, since its URL does not start with https:// or http://."]
    if (message := new_regressions_message(run)) is None:
        return []
    fault = _deliver(url, message)
    if fault and fault.status in _BODY_REFUSED:
        fault = _deliver(url, {"text": message["text"]})
    return (
        [f"The webhook was not told of the new regressions: {fault.cause}. Check its URL."] if fault else []
    )


def _deliver(url: str, message: dict[str, Any]) -> _Fault | None:
    body = msgspec.json.encode(message)
    fault = _post(url, body)
    for pause in _PAUSES:
        if fault and fault.may_pass:
            time.sleep(pause)
            fault = _post(url, body)
    return fault


def _post(url: str, body: bytes) -> _Fault | None:
    try:
        request = urllib.request.Request(
            url, body, {"Content-Type": "application/json", "User-Agent": "assay"}
        )
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_SECONDS_OF_SILENCE).close()
    except HTTPError as error:
        error.close()
        return _Fault(f"it answered {error.code}", error.code == 429 or error.code >= 500, error.code)
    except (OSError, HTTPException, ValueError) as error:
        # Only the kind of fault is safe to tell: its text can hold the host or the path.
        kind = type(reason if isinstance(reason := getattr(error, "reason", None), OSError) else error)
        return _Fault(f"it could not be reached ({kind.__name__})", issubclass(kind, ConnectionError))
    return None
