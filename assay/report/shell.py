"""Write a command line that a shell reads back as the same arguments, whatever they hold."""

import shlex

from assay.text import one_line


def command_line(*arguments: str) -> str:
    """One line of printable text, which every form of a report can carry unchanged."""
    return " ".join(map(_quoted, arguments))


def option(name: str, value: str) -> list[str]:
    """A value that starts with a dash would be taken for the next option."""
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def operand(path: str) -> str:
    """A relative path, or a model's id, that cannot be taken for an option."""
    return f"./{path}" if path.startswith("-") else path


def _quoted(argument: str) -> str:
    if one_line(argument) != argument:  # Only $'...' can spell a control character.
        return "$'" + "".join(map(_escaped, argument)) + "'"
    quoted = shlex.quote(argument)
    return f"'{quoted}'" if quoted.startswith("=") else quoted  # zsh expands =NAME.


def _escaped(character: str) -> str:
    if character not in "\\'!" and one_line(character) == character:
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
