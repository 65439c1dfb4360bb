"""What the coordinator spends on a large fleet: python benchmarks/coordinator.py [MODELS] [--local].

The models are synthetic and the step does nothing, so all that is measured is the cost of spreading them.
"""

import logging
import sys
import time
from contextlib import ExitStack

import psutil
from distributed import LocalCluster

import assay
from assay.flows.cluster.dispatch import open_cluster
from assay.runtime.machine import with_peak_memory
from assay.storage.backends.base import Entry
from assay.tasks.records import FleetModel, Outcome
from assay.tasks.spread import Work


def nothing(job, models, needed):
    return [Outcome(model, assay.ModelResult(model=model.id, status=assay.Status.PASS)) for model in models]


def through_one_stage(cluster, work):
    most = 0

    def note(*_):
        nonlocal most
        most = max(most, len(cluster.client.futures))

    cluster.spread(nothing, None, work, on_progress=note)
    return most


def main():
    count = int(next((word for word in sys.argv[1:] if word.isdecimal()), 20_000))
    keys = (f"team-{number % 50}/model-{number}/model.onnx" for number in range(count))
    models = [FleetModel(id=key, kind="onnx", key=key, files=(Entry(key, 2000, "v"),)) for key in keys]
    work = [Work(model.id, model, size=2000, memory=8000) for model in models]
    with ExitStack() as stack:
        settings = assay.Settings(workers=2)
        if "--local" not in sys.argv:
            loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
            remote = LocalCluster(
                n_workers=2, threads_per_worker=2, host="127.0.0.1", silence_logs=logging.ERROR, **loopback
            )
            settings = assay.Settings(scheduler=stack.enter_context(remote).scheduler_address)
        cluster = stack.enter_context(open_cluster(settings, "benchmark"))
        before, started, cpu = psutil.Process().memory_info().rss, time.monotonic(), time.process_time()
        most, peak = with_peak_memory(through_one_stage, cluster, work)
        print(
            f"{count:,} models: {time.monotonic() - started:.1f} s, "
            f"{time.process_time() - cpu:.1f} s of CPU here, at most {most} tasks beside one that ended, "
            f"{before / 1e6:.0f} MB before and {peak / 1e6:.0f} MB at the peak"
        )


if __name__ == "__main__":
    main()
