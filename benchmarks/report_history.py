"""Measure `assay report` over 36 and over 365 runs of 1,000 models, and over 36 runs of 5,000.

    python benchmarks/report_history.py

The results are made up, and go through Assay's own history and writers. Exits 1 when the year costs more
than three times the 36 runs, in wall time, CPU time or memory.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from assay import Cost, ExampleResult, Measurement, ModelResult, Provenance, Run, Status, StoredValue
from assay.fidelity.history.regressions import judge_history, with_regressed_statuses
from assay.protocol.hashing import digest_bytes
from assay.protocol.tolerances import METRICS
from assay.storage.ledger import Ledger, store_ledger, write_pointer
from assay.storage.metrics_table import metrics_key, write_metrics
from assay.storage.run_keys import history_key, key_for, new_run_id
from assay.storage.runs import write_run
from assay.storage.store import Store

LIMIT = 3
REPEATS = 5
TEAMS = ("ads", "maps", "search", "speech", "vision")


def build_store(folder: Path, *, runs: int, models: int, source: str = "s3://models/prod") -> list[str]:
    """Three nights before the end, a new runtime moves every 25th model. Every 200th always fails."""
    store, history, run_ids, draws = Store.open(folder), {}, [], random.Random(0)
    for night in range(runs):
        started_at = datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
        run_id, is_upgraded = new_run_id(started_at), night >= max(1, runs - 3)
        results = [result_of(index, is_upgraded, draws) for index in range(models)]
        history, regressions = judge_history(history, run_id, results)
        run = Run(
            run_id=run_id,
            started_at=started_at,
            finished_at=started_at + timedelta(minutes=9),
            source=source,
            fleet=source,
            history=history_key(key_for(source), run_id),
            ledger=store_ledger(store, Ledger().changed(history)),
            assay_version="0",
            runtime_version="1.32.0" if is_upgraded else "1.31.0",
            device="cpu",
            metrics=metrics_key(run_id, started_at),
            models=tuple(sorted(results, key=lambda result: result.status.rank)),
            regressions=tuple(regressions),
        )
        run = with_regressed_statuses(run)
        write_metrics(store, run, {result.model: list(rows_of(result, draws)) for result in results})
        write_pointer(store, run)
        write_run(store, run)
        run_ids.append(run_id)
    return run_ids


def result_of(index: int, is_upgraded: bool, draws: random.Random) -> ModelResult:
    digest = digest_bytes(b"%d" % index)
    value = {"y": StoredValue(digest=digest, format="bytes/application/x-npy", private=True)}
    status = Status.FAIL if index % 200 == 7 else Status.PASS
    message = "samples.npz: the output 'y' differs from its reference." if status.is_bad else ""
    has_drifted = is_upgraded and index % 25 == 3
    return ModelResult(
        model=f"{TEAMS[index % len(TEAMS)]}/net-{index}/model.onnx",
        status=status,
        message=message,
        compared=True,
        model_digest=digest,
        contract_digest=digest,
        revision_digest=digest,
        workload=digest,
        files={"graph.json": digest},
        examples=(
            ExampleResult(name="samples.npz", status=status, inputs=value, references=value, outputs=value),
        ),
        drift="samples.npz: the output 'y' differs from the accepted one." if has_drifted else "",
        provenance=Provenance(
            model=digest, runtime=f"ONNX Runtime 1.{32 if is_upgraded else 31}.0", device="cpu"
        ),
        latency_seconds=(index + 1) * 1e-4 * draws.uniform(1, 1.2),
        peak_memory_bytes=int((90 + index % 300) * 2**20 * draws.uniform(1, 1.02)),
        cost=Cost(
            load_seconds=(index + 1) * 1e-3 * draws.uniform(1, 1.2),
            warm_seconds=(index + 1) * 1e-4,
            spread_seconds=0.0,
            busy_seconds=(index + 1) * 1e-4,
            memory_bytes=int((1 + index % 300) * 2**20 * draws.uniform(1, 1.02)),
            file_bytes=(1 + index % 300) * 2**20,
        ),
    )


def rows_of(result: ModelResult, draws: random.Random) -> Iterator[Measurement]:
    is_good = not (result.status.is_bad or result.drift)
    for metric in METRICS:
        value = (110 if is_good else 22) + draws.random() if metric == "sqnr_db" else 1e-6 * draws.random()
        judged = (0.0, not result.status.is_bad) if metric == "mismatch_fraction" else ()
        yield Measurement("samples.npz", "y", "reference", metric, value, *judged)
    yield Measurement(
        "samples.npz", "y", "history", "mismatch_fraction", 0.5 * bool(result.drift), 0.0, not result.drift
    )


def cost_of(store: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of the whole command, with every form written."""
    forms = [part for form in ("html", "markdown", "junit") for part in (f"--{form}", f"{store}.{form}")]
    command = [sys.executable, "-m", "assay", "report", "--store", str(store), *forms]
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=silence), 0)
    if os.waitstatus_to_exitcode(status) != 1:
        raise SystemExit("The report did not end with the verdict that this store calls for.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        stores = {
            size: Path(scratch, "x".join(map(str, size))) for size in ((36, 1000), (365, 1000), (36, 5000))
        }
        for (runs, models), store in stores.items():
            build_store(store, runs=runs, models=models)
        # In turns, so that a busy minute on the machine weighs on all alike.
        turns = [[cost_of(store) for store in stores.values()] for _ in range(REPEATS)]
        costs = [
            list(map(statistics.median, zip(*trials, strict=True))) for trials in zip(*turns, strict=True)
        ]
        for ((runs, models), store), (wall, cpu, memory) in zip(stores.items(), costs, strict=True):
            page = store.with_suffix(".html").stat().st_size / 1e6
            print(
                f"{runs:3} runs of {models:,} models: {wall:.2f} s, {cpu:.2f} s of CPU, "
                f"{memory:.0f} MB, page {page:.1f} MB"
            )
    ratios = [year / month for month, year in zip(costs[0], costs[1], strict=True)]
    print("365 runs against 36: {:.2f} in time, {:.2f} in CPU, {:.2f} in memory".format(*ratios))
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
