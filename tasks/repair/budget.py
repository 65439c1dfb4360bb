"""A bound on a search, in evaluations or in time."""

import re
import time
from dataclasses import dataclass, field
from typing import Self

from assay.errors import UsageError

_FORM = re.compile(r"(?P<count>[0-9]{1,9})|(?P<time>[0-9]+\.?[0-9]*) *(?P<unit>[smh])")
_SECONDS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Budget:
    evaluations: int | None = None
    seconds: float | None = None
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, stated: int | str | None) -> Self:
        if stated is None:
            return cls()
        found = _FORM.fullmatch(str(stated).strip())
        if not (found and float(found["count"] or found["time"])):
            raise UsageError(
                f"The budget {stated!r} is neither a number of evaluations, such as 20, "
                "nor a time, such as 90s or 5m. It must be above 0."
            )
        if found["count"]:
            return cls(evaluations=int(found["count"]))
        return cls(seconds=float(found["time"]) * _SECONDS[found["unit"]])

    @property
    def has_time(self) -> bool:
        return self.seconds is None or time.monotonic() - self.started < self.seconds

    def allows(self, evaluations: int) -> bool:
        """Whether there may be so many in all."""
        return self.has_time and (self.evaluations is None or evaluations <= self.evaluations)
