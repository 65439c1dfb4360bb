from assay.graph.extents import quotient, symbol
from assay.graph.relations import Relation
from assay.graph.solver import Preference, Problem, solve

A, B = symbol("a"), symbol("b")
PREFERRED = {"a": Preference(16), "b": Preference(5)}


def solved(*required, **others):
    return solve(Problem(PREFERRED, required, **others))


def test_free_symbols_take_their_preferred_values():
    assert solved() == {"a": 16, "b": 5}


def test_of_two_equal_symbols_the_earlier_decides():
    assert solved(Relation(B, "equals", A)) == {"a": 16, "b": 16}


def test_a_broken_relation_is_mended_by_the_nearest_value():
    assert solved(Relation(quotient(A, 7) * 7, "equals", A)) == {"a": 14, "b": 5}
    assert solved(Relation(B, "is at least", 48_000)) == {"a": 16, "b": 48_000}


def test_presumed_and_wanted_relations_give_way_to_required_ones():
    required = Relation(A, "equals", 3), Relation(B, "equals", 4)
    presumed, wanted = [Relation(A, "equals", B)], [[Relation(A, "is at least", 9)]]
    assert solved(*required, presumed=presumed, wanted=wanted) == {"a": 3, "b": 4}
    assert solved(presumed=presumed) == {"a": 16, "b": 16}


def test_a_contradiction_gives_the_nearest_miss():
    assert solved(Relation(A + B, "equals", 1)) == {"a": 16, "b": 5}
