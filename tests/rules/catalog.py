"""The cases that show what each rule refuses and what it allows.

Every module in tests/rules/cases/ is imported, and test_cases.py runs what it registers. A case is a
function with no arguments, named for what it shows. It returns a request, a Bundle, or the bytes of a file:

    @breaks("GRAPH.VALUE_NOT_FOUND", at=f"{GRAPH}/nodes/0/inputs/0", says="ghost")
    def node_reads_an_undefined_value():
        request = graph_request()
        graph_of(request)["nodes"][0]["inputs"][0] = "ghost"
        return request

    @keeps("GRAPH.VALUE_NOT_FOUND", "GRAPH.CYCLE")
    def nodes_in_order():
        return graph_request()

A breaking case yields its code, and no other error but those that `also` names. `at` is the pointer of one
of the code's findings, `says` is part of that finding's message or repair, `times` is how many findings
have the code, and `severity` is for a case that differs from its rule. A keeping case is valid, and has no
finding with any of its codes. Every registered code needs one case of each sort.

`each=[...]` or `each={"label": ...}` makes one case of each item, which the function then takes as its
argument; a tuple is spread. `options` are keyword arguments for the check. Decorators can be stacked.

One family's cases: `pytest tests/rules/test_cases.py -k GRAPH.`
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    codes: tuple[str, ...]
    breaking: bool
    also: tuple[str, ...] = ()
    at: str | None = None
    says: str | None = None
    times: int | None = None
    severity: str | None = None
    options: Mapping = field(default_factory=dict)


_CASES = []


def breaks(code, *, also=(), at=None, says=None, times=None, severity=None, each=None, options=None):
    also = (also,) if isinstance(also, str) else tuple(also)
    expected = {"also": also, "at": at, "says": says, "times": times, "severity": severity}
    return partial(_register, each=each, codes=(code,), breaking=True, options=options or {}, **expected)


def keeps(*codes, each=None, options=None):
    return partial(_register, each=each, codes=codes, breaking=False, options=options or {})


def _register(build, each, **fields):
    if each is None:
        _CASES.append(Case(build.__name__, build, **fields))
        return build
    labelled = each.items() if isinstance(each, Mapping) else ((ascii(item)[:60], item) for item in each)
    for label, item in labelled:
        arguments = item if isinstance(item, tuple) else (item,)
        _CASES.append(Case(f"{build.__name__}-{label}", partial(build, *arguments), **fields))
    return build


@cache
def all_cases():
    for module in sorted((Path(__file__).parent / "cases").glob("*.py")):
        importlib.import_module(f"tests.rules.cases.{module.stem}")
    return tuple(_CASES)
