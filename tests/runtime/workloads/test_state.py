import numpy as np
import pytest

import assay
from tests.rules import builders as b
from tests.runtime.workloads.drafting import NONE


@pytest.fixture
def counter(draft):
    """Each call adds x to the slot "total", which starts at 10."""

    def make(**terms):
        main = b.graph(
            {"x": "float[]", "old": "float[]"}, {"new": "float[]"}, [b.node("Add", "x old", "new")]
        )
        bundle = draft(b.request_for(b.document(main)))
        bundle.main["state"] = {"sum": {"read": "old", "write": "new"}}
        bundle.request["entrypoints"]["run"]["state"] = {"sum": "total"}
        initial = bundle.constant("ten", "float[]", np.float32(10))
        slot = {"lives": "per_session", "initial": initial, "reset": "reinitialize", "private": False}
        bundle.request["state"] = {"total": slot | terms}
        return bundle

    return make


def add(session, number):
    return session.call("run", {"x": np.float32(number)})["new"]


def test_a_session_carries_its_own_state_until_a_reset(counter):
    session, other = counter().session(), counter().session()
    assert [add(session, 1), add(session, 2), add(other, 5), session.get_state("total")] == [11, 13, 15, 13]
    session.reset("total")
    assert add(session, 1) == 11


def test_a_per_call_slot_starts_afresh(counter):
    session = counter(lives="per_call").session()
    assert [add(session, 1), add(session, 2)] == [11, 12]


def test_some_slots_are_reset_only_by_a_new_instance(counter):
    session = counter(reset="new_instance").session()
    add(session, 1)
    with pytest.raises(assay.UsageError, match="only by a new instance"):
        session.reset("total")
    session.reset()
    assert add(session, 2) == 12


def test_a_slot_with_no_initial_value_must_be_given_one(counter):
    session = counter(initial={"kind": "none"}).session()
    with pytest.raises(assay.AssayError, match="'total' has no initial value"):
        add(session, 1)
    session.set_state("total", np.float32(3))
    assert add(session, 1) == 4


def test_neither_a_failed_call_nor_the_caller_changes_the_state(counter):
    session = counter(domain={"maximum": 20}).session()
    add(session, 1)[...] = 0
    with pytest.raises(assay.InvalidModelError, match=r"state 'total'.*above the maximum"):
        add(session, 100)
    assert add(session, 1) == 12


def test_an_examples_state_replaces_the_initial_value_and_reaches_no_other_example(counter):
    bundle, one = counter(), np.float32(1)
    bundle.example({"x": one}, {"new": np.float32(4)}, state={"total": np.float32(3)}, name="a")
    bundle.example({"x": one}, {"new": np.float32(11)}, state={"total": NONE}, name="b")
    assert bundle.run().status == "pass"


def test_a_session_says_how_it_was_misused(counter):
    with counter().session() as session:
        with pytest.raises(assay.UsageError, match=r"takes the inputs \['x'\]"):
            session.call("run", {"x": np.float32(1), "old": np.float32(1)})
        with pytest.raises(assay.UsageError, match="no entrypoint 'walk'"):
            session.call("walk", {})
        with pytest.raises(assay.UsageError, match="no state 'sum'"):
            session.get_state("sum")
    with pytest.raises(assay.UsageError, match="closed"):
        add(session, 1)
