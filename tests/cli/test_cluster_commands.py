import pytest

from assay.cli import main


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("worker", "Name the scheduler"),
        ("worker --scheduler tcp://127.0.0.1:9 --device cpu", "No Dask scheduler answers"),
        ("worker --scheduler tls://127.0.0.1:9 --device cpu", "TLS__WORKER__CERT"),
        ("worker --scheduler tcp://127.0.0.1:9 --memory 8", "--memory must be a size"),
        ("serve fleet", "Name the store"),
        ("serve fleet --store store --cron nightly", "five cron fields"),
        ("serve fleet --store store --timezone Mars/Olympus", "time zone"),
        ("serve fleet --store store --retries -1", "cannot be negative"),
        ("serve fleet --store store --name a/b", "cannot name a deployment"),
        ("serve fleet --store store --port 70000", "from 1 to 65535"),
        ("serve fleet --store store --config absent.toml", "cannot be read"),
    ],
)
def test_a_mistake_exits_2_with_one_line_before_anything_starts(line, cause, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
    monkeypatch.setenv("ASSAY_WORKER_WAIT", "0.2")
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
