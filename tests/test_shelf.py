import resource
import signal
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay import shelf
from assay.errors import OutsideFaultError
from assay.shelf import Derived, Shelf, merged


@given(st.lists(st.tuples(st.integers(0, 5), st.none() | st.binary(max_size=300))), st.sampled_from([1, 500]))
def test_a_shelf_is_as_a_dict_in_memory_and_on_disk_and_a_copy_stays_as_it_was(changes, room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shelf, "_MOST_IN_MEMORY", room)
        patch.setattr(shelf, "_BYTES_A_WRITE", room)
        ours, theirs, copies = Shelf(bytes, bytes), {}, []
        for key, value in changes:
            copies.append((ours.copy(), theirs.copy()))
            for mapping in (ours, theirs):
                mapping.pop(key, None) if value is None else mapping.update({key: value})
    assert all(list(one.items()) == list(other.items()) for one, other in [*copies, (ours, theirs)])


def test_its_file_has_no_name_and_a_full_disk_is_an_outside_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    large = Shelf()
    large.update(first=bytes(5 << 20), second=bytes(5 << 20))
    assert list(tmp_path.iterdir()) == []
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        with pytest.raises(OutsideFaultError, match="scratch folder"):
            large["third"] = bytes(1 << 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert list(large) == ["first", "second"]


def test_merging_looks_nothing_up_and_the_later_layer_wins():
    asked = []
    whole = merged(Derived({"a", "b"}, lambda key: asked.append(key) or "lazy"), {"b": "later"})
    assert (sorted(whole), "a" in whole, whole["b"], whole.get("c"), asked) == (
        ["a", "b"],
        True,
        "later",
        None,
        [],
    )
    assert (whole["a"], asked) == ("lazy", ["a"])
