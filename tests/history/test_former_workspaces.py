"""A store of format 1, in which each workspace of a CI job has a history of its own. Never rewrite it.

/builds/1/fleet had one night, in which `mended` failed. /builds/2/fleet had two, and `gated` got its samples
before the second. /builds/try had only `banned`, and ran last.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.fleets import model, save
from tests.history.nights import GOOD, UNRELATED, kinds, linear, statuses
from tests.history.test_changing_samples import BIG, RIGHT, gated

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

FROZEN = Path(__file__).parents[1] / "fixtures" / "format-1" / "workspaces"
BANNED = "(float[N,3] x) => (float[N,3] y) { logits = MatMul(x, w) y = Add(logits, ban) }"


def banned(weight):
    return model(BANNED, w=weight, ban=np.float32([0, -np.inf, 0]))


def test_the_likeliest_history_goes_on_with_all_that_its_last_run_knew(shell, store, fleet):
    shutil.copytree(FROZEN, store)
    save(fleet / "banned", banned(UNRELATED))
    save(fleet / "gated", gated(UNRELATED), x=BIG)
    save(fleet / "mended", linear(), **RIGHT)
    save(fleet / "failing", linear())
    run = shell.night(fleet)[1]
    assert run["fleet"] == "/builds/2/fleet"
    assert kinds(run) == {"banned": "drift", "gated": "drift", "failing": "status"}
    assert shell("report")[1]["other_fleets"] == []
    assert shell("store", "gc", "--drop-fleet", "/builds/*")[1]["fleets"] == [
        "/builds/try",
        "/builds/1/fleet",
    ]

    save(fleet / "banned", banned(GOOD))
    assert statuses(shell.night(fleet)[1])["banned"] == "pass"
