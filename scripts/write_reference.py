"""Write the reference of commands, settings and rules from the code. `make reference` runs this.

Each page keeps what stands above its mark, which is written by hand.
"""

import ast
import inspect
import json
import re
from argparse import Action, ArgumentParser, _SubParsersAction
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, fields
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from assay import InputSettings, ModelSettings, Settings, TargetSettings, describe_rules
from assay.cli.arguments import build_parser

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
MARK = "<!-- The rest is generated from the code: edit that, then run `make reference`. -->"

_LEAST_TO_SHARE = 4
"""A flag that means the same in this many commands is described once."""
_PAGE_IN_A_DOCSTRING = re.compile(r"docs/reference/([\w-]+\.md)(#[\w-]+)?")
_TABLES = {
    "For the run": Settings,
    "For some models": ModelSettings,
    "For a made-up input": InputSettings,
    "For a named target": TargetSettings,
}


def commands() -> Iterator[str]:
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, _SubParsersAction))
    parsers: dict[str, ArgumentParser] = dict(subparsers.choices)
    counts = Counter(_row(action) for parser in parsers.values() for action in _flags(parser))
    shared = [row for row, count in counts.items() if count >= _LEAST_TO_SHARE]
    yield "## Shared flags"
    yield _table(("Flag", "Meaning"), shared)
    for parser in parsers.values():
        yield f"## {parser.prog}"
        yield f"```\n{_usage(parser)}\n```"
        yield str(parser.description)
        own = [row for action in _arguments(parser) if (row := _row(action)) not in shared]
        yield _table(("Argument", "Meaning"), own)
        yield from (group.description for group in parser._action_groups if group.description)
        others = (f"`{action.option_strings[0]}`" for action in _flags(parser) if _row(action) in shared)
        yield f"[Shared flags](#shared-flags): {', '.join(others)}."


def _arguments(parser: ArgumentParser) -> list[Action]:
    actions = (action for action in parser._actions if action.dest != "help")
    return sorted(actions, key=lambda action: bool(action.option_strings))


def _flags(parser: ArgumentParser) -> list[Action]:
    return [action for action in _arguments(parser) if action.option_strings]


def _spelling(action: Action) -> str:
    value = "|".join(action.choices) if action.choices else str(action.metavar or action.dest.upper())
    flags = ", ".join(action.option_strings)
    return flags if action.nargs == 0 else f"{flags} {value}".strip()


def _usage(parser: ArgumentParser) -> str:
    forms = {"?": "[{}]", "*": "[{}...]", "+": "{}..."}
    needed = (action for action in _arguments(parser) if action.required or not action.option_strings)
    words = (forms.get(str(action.nargs), "{}").format(_spelling(action)) for action in needed)
    return " ".join([parser.prog, *words, "[FLAGS]"])


def _row(action: Action) -> tuple[str, str]:
    if not action.help:
        raise ValueError(f"{_spelling(action)} needs a help text.")
    return f"`{_spelling(action)}`", _as_text(action.help.replace("%%", "%"))


def settings() -> Iterator[str]:
    for heading, record in _TABLES.items():
        meanings = _docstrings_of_fields(record)
        rows = [
            (f"`{key.name}`", _default(key.default), _linked(meanings[key.name])) for key in fields(record)
        ]
        yield f"## {heading}"
        yield _linked(inspect.cleandoc(str(record.__doc__)))
        if any(default for _, default, _ in rows):
            yield _table(("Key", "Default", "Meaning"), rows)
        else:
            yield _table(("Key", "Meaning"), (row[::2] for row in rows))


def _docstrings_of_fields(record: type) -> dict[str, str]:
    """Python keeps none of these, so they are read from the source."""
    (definition,) = ast.parse(inspect.getsource(record)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(one.target): " ".join(ast.literal_eval(following.value).split())
        for one, following in pairwise(definition.body)
        if isinstance(one, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _default(value: Any) -> str:
    """As TOML spells it."""
    if value is None or value is MISSING or value == ():
        return ""
    if isinstance(value, bool | str | tuple):
        return f"`{json.dumps(value)}`"
    return f'`"{value // 2**30} GiB"`' if value and value % 2**30 == 0 else f"`{value:g}`"


def _linked(text: str) -> str:
    """A docstring names a page by its path, and the reference links to it by its title."""

    def link(match: re.Match[str]) -> str:
        title = (FOLDER / match[1]).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        return f"[{title}]({match[1]}{match[2] or ''})"

    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return _PAGE_IN_A_DOCSTRING.sub(link, "\n\n".join(paragraphs))


def rules() -> Iterator[str]:
    for family, members in groupby(describe_rules(), key=lambda rule: rule.code.partition(".")[0]):
        rows = (
            (f"`{rule.code}`" + " (warning)" * (rule.severity == "warning"), _as_text(rule.meaning))
            for rule in members
        )
        yield f"## {family}"
        yield _table(("Code", "Demands"), rows)


def _as_text(text: str) -> str:
    """What was written for a terminal, with nothing that Markdown would take for emphasis or a tag."""
    return text.replace("*", r"\*").replace("<", "&lt;")


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    first, *rest = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)
    )
    return "\n".join([first, "|---" * len(head) + "|", *rest])


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": commands,
    "settings.md": settings,
    "rules.md": rules,
}


def up_to_date(name: str) -> str:
    by_hand = (FOLDER / name).read_text(encoding="utf-8").partition(MARK)[0]
    return "\n\n".join([by_hand.rstrip(), MARK, *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(up_to_date(page), encoding="utf-8")
