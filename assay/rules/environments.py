"""The pinned Python environments of Torch operators."""

import re
from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.rules.context import Context
from assay.rules.registry import Fault, rule


@rule("ENVIRONMENTS.PACKAGE_NAME_INVALID")
def package_names_are_normalized(context: Context) -> Iterator[Fault]:
    """A package name is in lowercase, with one hyphen for each run of hyphens, underscores and dots."""
    for name, environment in context.request.environments.items():
        for package in environment.packages:
            if (normal := _normalized(package)) != package:
                is_repeated = normal in environment.packages
                repair = (
                    f"Remove it: {quote(normal)} is pinned too." if is_repeated else f"Write {quote(normal)}."
                )
                message = f"{quote(package)} is not the normalized name of the package."
                yield Fault(("environments", name, "packages", package), message, repair)


@rule("ENVIRONMENTS.TORCH_REQUIRED")
def environments_pin_torch(context: Context) -> Iterator[Fault]:
    """A Torch environment states the exact version of the package torch."""
    for name, environment in context.request.environments.items():
        if "torch" not in map(_normalized, environment.packages):
            message = f'The environment {quote(name)} does not pin the package "torch".'
            repair = 'Add "torch" with the version that `pip show torch` gives.'
            yield Fault(("environments", name, "packages"), message, repair)


def _normalized(package: str) -> str:
    """As PEP 503 has it."""
    return re.sub(r"[-_.]+", "-", package).lower()
