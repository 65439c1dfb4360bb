"""Tell a mistyped ASSAY_* variable from one that belongs to someone else."""

import difflib
import re
from collections.abc import Collection, Iterator

_PREFIX = re.compile(r"assay[\W_]*|(?:ssay|asay|assy|assa|asssay|assya|asasy)[\W_]+", re.IGNORECASE)
# Kubernetes and Docker's links set these for each service, such as `assay` or `assay-scheduler`.
_OF_A_SERVICE = re.compile(r"\w+_(PORT(_\d+_(TCP|UDP|SCTP)\w*)?|SERVICE_HOST|SERVICE_PORT_\w+|ENV_\w+)")
_FILLERS = re.compile(
    "addr|address|bytes|count|dir|disabled?|enabled?|file|folder|max|n|name|no|num|path|s|secs?|seconds|uri|url|use"
)
_LEAST_LIKENESS = 0.8
# These name a thing of the user's own, as in ASSAY_MODEL_DIR or ASSAY_WORKER_ID, and are no slip of a key.
_OF_THE_USER = re.compile(r"ASSAY_((MODEL|TARGET|INPUT)S?(_\w+)?|WORKER_(ID|NAME)|RESOURCES)")


def mistyped_variables(
    variables: Collection[str], read: Collection[str], misplaced: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each variable that is a near miss, with the key that it resembles.

    The keys in `read` have a variable, and those in `misplaced` have none.
    """
    exact = {variable_of(key) for key in read}
    for name in sorted(variables):
        prefix = _PREFIX.match(name)
        is_ours = (
            prefix
            and name not in exact
            and not _is_of_a_service(name, variables)
            and not _OF_THE_USER.fullmatch(name)
        )
        if prefix and is_ours and (key := _resembled(name[prefix.end() :], [*read, *misplaced])):
            yield name, key


def variable_of(key: str) -> str:
    return f"ASSAY_{key.upper()}"


def _is_of_a_service(name: str, variables: Collection[str]) -> bool:
    is_link_name = name.endswith("_NAME") and f"{name.removesuffix('_NAME')}_PORT" in variables
    return is_link_name or _OF_A_SERVICE.fullmatch(name) is not None


def _resembled(typed: str, keys: list[str]) -> str | None:
    words = re.findall("[a-z0-9]+", typed.lower())
    spellings = words, words[::-1], [word for word in words if not _FILLERS.fullmatch(word)]

    def likeness(key: str) -> float:
        letters = key.replace("_", "")
        if sorted(letters) == sorted("".join(words)):
            return 1.0
        return max(difflib.SequenceMatcher(None, "".join(one), letters).ratio() for one in spellings)

    closest = max(keys, key=likeness)
    # Any wish about publishing that went unheard could be a leak.
    if likeness(closest) >= _LEAST_LIKENESS or ("publish" in words and closest.startswith("publish")):
        return closest
    return next((key for key in keys if words and set(words) <= set(key.split("_"))), None)
