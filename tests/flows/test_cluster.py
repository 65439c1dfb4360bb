from distributed import LocalCluster

import assay
from tests.fleets import X, save


def test_a_cluster_of_other_processes_gives_each_model_its_verdict(tmp_path):
    for number in range(40):
        save(tmp_path / "fleet" / f"{number:02}", x=X, y=(3 if number == 17 else 2) * X)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        settings = assay.Settings(scheduler=cluster.scheduler_address)
        run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    assert run.models[0].model == "17/model.onnx"
    assert [result.status for result in run.models] == ["fail"] + 39 * ["pass"]
    assert all(result.workload for result in run.models)
