"""Small fleets whose models are told apart by their weights, and the command line as a user calls it."""

import json

import numpy as np

from assay.cli import main
from tests.fleets import model, save

MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
GOOD, UNRELATED = np.random.default_rng(13).normal(0, 1, (2, 3, 3)).astype(np.float32)


def linear(weight=GOOD):
    return model(MATMUL, w=np.float32(weight))


def plant(folder, names="abc", *, broken=""):
    """A model for each name. Those in `broken` get unrelated weights."""
    for name in names:
        save(folder / name, linear((UNRELATED if name in broken else GOOD) * ord(name) / 100))
    return folder


def kinds(run):
    return {regression["model"].partition("/")[0]: regression["kind"] for regression in run["regressions"]}


def statuses(run):
    return {result["model"].partition("/")[0]: result["status"] for result in run["models"]}


class Shell:
    """Each call gives the exit code and the JSON. `errors` is the last call's standard error."""

    def __init__(self, store, capsys):
        self.store, self._capsys, self.errors = store, capsys, ""

    def text(self, *arguments):
        code = main([*map(str, arguments), "--store", str(self.store)])
        output, self.errors = self._capsys.readouterr()
        return code, output

    def __call__(self, *arguments):
        code, output = self.text(*arguments, "--json")
        return code, json.loads(output) if output else None

    def night(self, source, *flags):
        return self("nightly", source, "--workers", 1, *flags)

    def gc(self, *flags):
        return self("store", "gc", "--delete", "--grace-hours", 0, *flags)

    def faults(self):
        return {fault["key"]: fault["problem"] for fault in self("store", "verify")[1]["faults"]}
