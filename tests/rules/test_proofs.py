"""The verdicts on random constraints, against trying every call."""

import random

import pytest

from assay.protocol.bundle import Bundle
from assay.protocol.constraints import CallValues, holds
from assay.protocol.expressions import parse_condition
from assay.rules.check import check_bundle
from tests.rules.black_boxes import join, main_of, port

CALLS = [
    CallValues({"A": a, "B": b, "C": a + b}, scalars={"n": n})
    for a in range(1, 9)
    for b in range(2, 9, 2)
    for n in range(-2, 3)
    if a + b <= 12
]
VERDICTS = {(True,): [], (False,): ["CONSTRAINTS.VIOLATION"], (False, True): ["CONSTRAINTS.UNPROVED"]}


def random_term(chance, depth):
    if not depth or chance.random() < 0.3:
        return chance.choice(["A", "B", "C", "n", str(chance.randint(0, 14))])
    return f"({random_term(chance, depth - 1)} {chance.choice('+-*')} {random_term(chance, depth - 1)})"


def random_condition(chance, depth):
    if not depth or chance.random() < 0.4:
        operator = chance.choice(["==", "!=", "<", "<=", ">", ">="])
        return f"{random_term(chance, 2)} {operator} {random_term(chance, 1)}"
    joint = chance.choice(["and", "or", "and not", "or not"])
    return f"({random_condition(chance, depth - 1)} {joint} {random_condition(chance, depth - 1)})"


@pytest.mark.parametrize("seed", range(4))
def test_on_small_ranges_every_verdict_is_exact(seed):
    chance, request = random.Random(seed), join()
    main_of(request)["inputs"]["n"] = port("int64[]", minimum=-2, maximum=2)
    for _ in range(50):
        text = random_condition(chance, 2)
        main_of(request)["constraints"] = [text]
        condition = parse_condition(text)
        answers = tuple(sorted({holds(condition, call) for call in CALLS}))
        assert [finding.code for finding in check_bundle(Bundle(request)).findings] == VERDICTS[answers], text
