"""The child process of `payload_schemas`. It reads one job, and prints [subject, place, reason] lines.

A line with no reason announces the next subject, so that the parent knows what was under way when time ran
out. No registry here can retrieve a document, so no reference is ever fetched.
"""

import json
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import extend, validates
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, SchemaRegistry

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_META = Draft202012Validator(
    Draft202012Validator.META_SCHEMA, registry=Registry(), format_checker=FormatChecker(["regex"])
)
_MOST_ERRORS = 10
_LONGEST_REASON = 300
_FRAMES = 4000
"""Enough for a recursive schema to follow the deepest payload that a request can hold."""


def _multiple_of(validator: Any, divisor: float, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """In decimal, as JSON writes numbers. The library divides doubles, and finds 0.3 no multiple of 0.1."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(divisor)):
        yield ValidationError(f"{instance!r} is not a multiple of {divisor}")


_Validator = extend(Draft202012Validator, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]


class _Judge:
    def __init__(self, schemas: dict[str, Any]) -> None:
        self._schemas = schemas
        self._faulty: set[str | int] = set()
        self._validators: dict[str, Draft202012Validator] = {}

    def judge(self, payloads: list[tuple[str, Any]]) -> None:
        for name, entry in self._schemas.items():
            with self._working_on(name, name):
                self._check_keywords(name, entry["document"])
        for name in self._schemas:
            with self._working_on(name, name):
                self._prepare(name)
        for position, (name, payload) in enumerate(payloads):
            if name in self._validators and name not in self._faulty:
                with self._working_on(position, name):
                    self._tell_errors(position, self._validators[name].iter_errors(payload))

    @contextmanager
    def _working_on(self, subject: str | int, extension: str) -> Iterator[None]:
        print(json.dumps([subject, [], None]), flush=True)
        try:
            yield
        except RecursionError:
            self._tell(extension, (), "its references or patterns recurse without end")
        except Exception as cause:
            # The metaschema lets through what the library cannot apply, such as an $id that is no URI.
            self._tell(extension, (), f"it cannot be applied ({type(cause).__name__}: {cause})")

    def _tell(self, subject: str | int, at: Iterable[str | int], reason: str) -> None:
        self._faulty.add(subject)
        if len(reason) > _LONGEST_REASON:
            # The library quotes the value first, and says last what is wrong with it.
            reason = f"{reason[: _LONGEST_REASON // 2]} ... {reason[-_LONGEST_REASON // 2 :]}"
        print(json.dumps([subject, list(at), reason]), flush=True)

    def _tell_errors(self, subject: str | int, errors: Iterable[ValidationError]) -> None:
        for error in islice(errors, _MOST_ERRORS):
            closest = best_match([error])
            self._tell(subject, closest.absolute_path, closest.message)

    def _check_keywords(self, name: str, schema: Any) -> None:
        draft = schema.get("$schema", _DRAFT) if isinstance(schema, dict) else _DRAFT
        if draft in (_DRAFT, f"{_DRAFT}#"):
            self._tell_errors(name, _META.iter_errors(schema))
        else:
            self._tell(name, ["$schema"], f"it is written for {draft!r}")

    def _prepare(self, name: str) -> None:
        needed = self._closure(name)
        if any(other in self._faulty or other not in self._schemas for other in needed):
            return
        entries = [self._schemas[other] for other in reversed(needed)]
        registry: SchemaRegistry = Registry().with_resources(
            (entry["file"], DRAFT202012.create_resource(entry["document"])) for entry in entries
        )
        registry = registry.crawl()
        self._check_references(name, registry)
        self._validators[name] = _Validator(self._schemas[name]["document"], registry=registry)

    def _closure(self, name: str) -> list[str]:
        """The extension, and then all that it builds on."""
        needed = [name]
        for reached in needed:
            depends_on = self._schemas[reached]["depends_on"] if reached in self._schemas else ()
            needed += [other for other in depends_on if other not in needed]
        return needed

    def _check_references(self, name: str, registry: SchemaRegistry) -> None:
        """Every reference, and not only those that some payload happens to reach."""
        root = self._schemas[name]["document"]
        pending = [(root, registry.resolver_with_root(DRAFT202012.create_resource(root)))]
        seen = set()
        while pending:
            schema, resolver = pending.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            if schema.get("$schema", _DRAFT) not in (_DRAFT, f"{_DRAFT}#"):
                self._tell(name, (), f"a part of it is written for {schema['$schema']!r}")
                continue
            for reference in (schema[key] for key in ("$ref", "$dynamicRef") if key in schema):
                try:
                    target = resolver.lookup(reference)
                except Unresolvable:
                    self._tell(
                        name, (), f"{reference!r} is in neither this schema nor one that it depends on"
                    )
                    continue
                # A pointer can lead under a keyword that the metaschema does not look into.
                if id(target.contents) in seen or _META.is_valid(target.contents):
                    pending.append((target.contents, target.resolver))
                else:
                    self._tell(name, (), f"{reference!r} does not lead to a schema")
            for part in DRAFT202012.subresources_of(schema):
                pending.append((part, resolver.in_subresource(DRAFT202012.create_resource(part))))


def main() -> None:
    # Registered, so that it also serves the schemas that name their draft.
    validates("draft2020-12")(_Validator)
    job = json.loads(sys.stdin.buffer.read())
    sys.setrecursionlimit(_FRAMES)
    # The signal's default action ends the process, wherever it is.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, float(sys.argv[1]))
    _Judge(job["schemas"]).judge(job["payloads"])
    signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
