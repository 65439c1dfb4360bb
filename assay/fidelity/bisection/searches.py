"""The two searches by halving. They run nothing themselves."""

from collections.abc import Callable, Sequence


def first_change(releases: Sequence[str], differs: Callable[[str], bool | None]) -> tuple[str, str]:
    """The last that is the same and the first that is not, given that the last of all differs.

    `differs` gives None for a release that cannot be tried, which is passed over.
    """
    left = list(releases)
    while len(left) > 2:
        middle = len(left) // 2
        if (answer := differs(left[middle])) is None:
            del left[middle]
        else:
            left = left[: middle + 1] if answer else left[middle:]
    return left[0], left[1]


def fewest_that_mend(names: Sequence[str], mends: Callable[[Sequence[str]], bool]) -> list[str]:
    """A set from which none can be left out, and of the earliest names. Empty if not even all will do."""
    if not mends(left := list(names)):
        return []
    while len(left) > 1:
        if not (half := next(filter(mends, (left[: len(left) // 2], left[len(left) // 2 :])), None)):
            break
        left = half
    for name in reversed(left):
        if (others := [one for one in left if one != name]) and mends(others):
            left = others
    return left
