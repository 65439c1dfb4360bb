import numpy as np
import pytest

from assay.fidelity.repair.parts import Effect, Part
from assay.fidelity.repair.ranking import Ranking
from assay.fidelity.repair.search import Reading, Search


def searched(estimated, true, allowed, *, tells=True):
    """Each maps the owners of a rounding to its power. It gives the result, and the number of evaluations."""
    count = 1 + max(place for owners in estimated for place in owners)
    parts = [Part((f"n{at}",), {}, frozenset(), frozenset(), True, True) for at in range(count)]
    asked = []

    def evaluate(chosen):
        asked.append(chosen)
        left = sum(power for owners, power in true.items() if not chosen.issuperset(owners))
        return Reading(left <= allowed, left / allowed if tells else None)

    search = Search(Ranking(parts, [Effect(frozenset(key), one) for key, one in estimated.items()]), evaluate)
    search.run(frozenset(), evaluate(frozenset()))
    assert len(set(asked)) == len(asked)
    return search.best, len(asked)


QUIET = {(at,): 1e-5 for at in range(100)}


@pytest.mark.parametrize("tells", [True, False])
def test_roundings_that_two_parts_share_are_ended_in_few_evaluations(tells):
    powers = QUIET | {(3, 4): 0.5, (70, 71): 0.2}
    best, evaluations = searched(powers, powers, 0.01, tells=tells)
    assert best == {3, 4, 70, 71}
    assert evaluations <= (2 if tells else 7)


def test_a_part_whose_effect_was_overrated_is_dropped():
    true = QUIET | {(3,): 0.01, (9,): 0.02}
    assert searched(true | {(50,): 0.015}, true, 0.005)[0] == {3, 9}


def test_a_part_whose_effect_was_not_seen_is_found_and_the_others_are_dropped():
    best, evaluations = searched(QUIET | {(80,): 9e-6}, QUIET | {(80,): 0.5}, 0.01)
    assert best == {80}
    assert evaluations <= 25


def test_noisy_estimates_give_nearly_the_fewest_parts():
    random = np.random.default_rng(0)
    for _ in range(20):
        powers = np.sort(random.lognormal(-7, 2, 60))
        estimated = powers * random.lognormal(0, 0.3, 60)
        allowed = powers.sum() / 8
        best, evaluations = searched(
            *({(at,): one for at, one in enumerate(it)} for it in (estimated, powers)), allowed
        )
        assert len(best) <= np.count_nonzero(np.cumsum(powers) > allowed) + 1
        assert evaluations <= 10


def test_a_goal_that_nothing_meets_ends_soon():
    best, evaluations = searched(QUIET, QUIET | {(100,): 1.0}, 0.01, tells=False)
    assert best is None
    assert evaluations <= 9
