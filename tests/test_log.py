import logging
import subprocess
import sys

from distributed import Client, LocalCluster

from assay import log

LOGGER = logging.getLogger("assay.tasks.example")


def test_a_name_stays_text_on_standard_error(capsys):
    with log.to_stderr():
        LOGGER.info("Began %s.", "100%\x1b[2J\n.onnx")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r" Began 100%\x1b[2J\n.onnx.")


def test_a_programs_own_handlers_get_only_the_lines_that_it_asks_for(caplog):
    forwarded = []
    with log.forwarding(forwarded.append):
        LOGGER.info("unasked")
    with caplog.at_level(logging.INFO), log.forwarding(forwarded.append):
        LOGGER.info("asked")
    assert [record.getMessage() for record in forwarded] == ["unasked", "asked"]
    assert caplog.messages == ["asked"]


def test_the_logger_is_as_it_was_once_the_last_of_two_overlapping_runs_ends():
    first, second, top = log.forwarding(print), log.forwarding(print), logging.getLogger("assay")
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert log.is_verbose()
    second.__exit__(None, None, None)
    assert (top.level, top.propagate, top.handlers) == (logging.NOTSET, True, [])


def test_a_log_that_fails_does_not_fail_the_work(capsys):
    with log.forwarding(lambda _: 1 / 0):
        LOGGER.info("lost")
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_dask_workers_log_has_each_line_once_until_it_closes():
    addresses = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    options = {"protocol": "tcp://", "host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, processes=False, **options, **addresses) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(log.to_dask_worker)
        client.run(log.to_dask_worker)
        client.submit(LOGGER.info, "Began %s.", "a\nb").result()
        (lines,) = client.get_worker_logs().values()
    assert [level for level, line in lines if line.endswith(r"Began a\nb.")] == ["INFO"]
    assert not log.is_verbose()


def test_a_worker_that_preloads_the_module_prints_its_lines():
    script = "import logging, assay.log; assay.log.dask_setup(None); logging.getLogger('assay.x').info('Hi')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.endswith(" Hi\n")
