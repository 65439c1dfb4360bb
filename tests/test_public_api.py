"""Every name, argument, field, command and flag that a program may rely on.

A line of public_api.txt is a promise, so it is never removed or changed. To add lines for something new:
python -m tests.test_public_api
"""

import argparse
import dataclasses
import enum
import importlib
import inspect
from pathlib import Path

import msgspec

from assay.cli.arguments import build_parser

PROMISES = Path(__file__).with_name("public_api.txt")
MODULES = ("assay", "assay.graph", "assay.testing", "assay.tracing")


def arguments_of(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        need = "required" if parameter.default is parameter.empty else "optional"
        if parameter.name != "self":
            yield f"{name}({parameter.name}) {place}, {need}"


def members_of(name, kind):
    yield from (
        f"{name} is a {base.__name__}" for base in kind.__mro__[1:] if base.__name__.endswith("Error")
    )
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
    elif issubclass(kind, msgspec.Struct):
        yield from (f"{name}.{field}" for field in kind.__struct_fields__)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    elif "__init__" in vars(kind):
        yield from arguments_of(name, kind.__init__)
    if not (
        dataclasses.is_dataclass(kind) and kind.__name__.endswith("Settings")
    ):  # Its keys alone are public.
        for member, value in vars(kind).items():
            if member[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
                yield f"{name}.{member}"
                yield from arguments_of(f"{name}.{member}", value) if inspect.isfunction(value) else ()


def python_api():
    for module in map(importlib.import_module, MODULES):
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            yield name
            if inspect.isclass(value):
                yield from members_of(name, value)
            elif inspect.isfunction(value):
                yield from arguments_of(name, value)


def command_line(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_line(command)
            continue
        for word in action.option_strings or [action.metavar or action.dest.upper()]:
            yield f"$ {parser.prog} {word}"
            yield from (f"$ {parser.prog} {word} {choice}" for choice in action.choices or ())


def offered():
    return {*python_api(), *command_line(build_parser())}


def test_every_promise_is_kept():
    assert set(PROMISES.read_text().splitlines()) - offered() == set()


def test_nothing_is_public_by_accident():
    assert offered() - set(PROMISES.read_text().splitlines()) == set()


def test_every_public_name_is_documented():
    manual = "".join(page.read_text() for page in PROMISES.parent.parent.glob("docs/**/*.md"))
    names = {name for module in MODULES for name in importlib.import_module(module).__all__}
    assert {name for name in names - {"__version__"} if name not in manual} == set()


if __name__ == "__main__":
    lines = offered() | set(PROMISES.read_text().splitlines())
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(lines)))
