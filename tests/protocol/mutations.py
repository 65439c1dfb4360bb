"""Seeded damage to requests. The valid cases of the rule catalog are the seeds."""

import copy
import json
import random
from collections import defaultdict
from functools import cache

from assay.protocol.bundle import Bundle
from tests.rules.catalog import all_cases

_LARGEST_SEED = 20_000
ODD_VALUES = [
    None, True, False, 0, 1, -1, 2.0, 0.5, 2**32, 2**53 - 1, 2**53, -(2**63), 1e308, -1e308, 5e-324,
    "", " ", "*", "/", "a", "a\n", "0", "\u00e9", "\0", "x" * 129, "x" * 600, "main", "x",
    "NaN", "/weights/*", "float[]", "float[0]", "float[?]", "float[N,N]", "string[2]", "bool[2,4]",
    "complex64[1]", "int4[3]", f"int64[{2**53},{2**53}]", f"float[{'9' * 5000}]", [], [[]], [None], [0],
    ["a", "a"], {}, {"kind": "none"}, {"unknown": "main"}, {"proto": "?"}, {"elem": "float"}, {"*": {}},
]  # fmt: skip


@cache
def seeds():
    built = (case.build() for case in all_cases() if not case.breaking and not case.options)
    bundles = (
        made if isinstance(made, Bundle) else Bundle(made) for made in built if not isinstance(made, bytes)
    )
    by_text = {json.dumps(bundle.request): bundle for bundle in bundles}
    # The round trip through text parts the values that a case shares between two places.
    return [
        Bundle(json.loads(text), bundle.objects)
        for text, bundle in by_text.items()
        if len(text) < _LARGEST_SEED
    ]


def members(value):
    """Every (container, key) below a value."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from members(value[key])


@cache
def _seen_under():
    """The values that the seeds hold under each key. Those get past the structure, and reach the rules."""
    seen = defaultdict(dict)
    for seed in seeds():
        for holder, key in members(seed.request):
            if isinstance(key, str):
                seen[key][json.dumps(holder[key])] = holder[key]
    return {key: list(values.values()) for key, values in seen.items()}


def mutants(seed, count, most_changes):
    chance = random.Random(seed)
    for _ in range(count):
        original = chance.choice(seeds())
        request = copy.deepcopy(original.request)
        for _ in range(chance.randint(1, most_changes)):
            _change(request, chance)
        yield Bundle(request, original.objects)


def _change(request, chance):
    places, seen = list(members(request)), _seen_under()
    # Drawing the key first gives a rare field the same chance as one that every node has.
    chosen = chance.choice(list(dict.fromkeys(key for _, key in places)))
    holder, key = chance.choice([place for place in places if place[1] == chosen])
    action = chance.choice(["remove", "odd", "odd", "plausible", "plausible", "plausible", "repeat", "graft"])
    if action == "remove":
        del holder[key]
    elif action == "odd":
        holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
    elif action == "plausible":
        others = seen.get(key) or [other[at] for other, at in places if type(other[at]) is type(holder[key])]
        holder[key] = copy.deepcopy(chance.choice(others))
    elif isinstance(holder, list):
        holder.insert(chance.randint(0, len(holder)), copy.deepcopy(holder[key]))
    elif action == "repeat":
        holder[chance.choice([f"{key}2", "*", "main", "x", ""])] = copy.deepcopy(holder[key])
    else:
        grafted = chance.choice(list(seen))
        holder[grafted] = copy.deepcopy(chance.choice(seen[grafted]))
