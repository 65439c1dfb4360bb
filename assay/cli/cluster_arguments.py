"""The flags of `worker` and `serve`."""

import argparse
from collections.abc import Callable


def add_cluster_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    worker = command("worker", "Work for a Dask scheduler: one worker for each GPU, or CPU workers.")
    worker.add_argument("--scheduler", metavar="ADDR", help="tcp:// or tls:// (or set ASSAY_SCHEDULER)")
    worker.add_argument("--device", choices=["auto", "cpu", "cuda"], help="default: auto, every GPU there is")
    worker.add_argument("--workers", metavar="N", help="models at once on this machine (default: one a core)")
    worker.add_argument("--memory", metavar="SIZE", help="for all of them (default: 3/4 of the machine's)")
    worker.add_argument(
        "--host",
        metavar="ADDR",
        default="127.0.0.1",
        help="where the scheduler reaches this machine (default: 127.0.0.1)",
    )
    worker.add_argument("--config", metavar="FILE", help="a TOML file of settings")

    serve = command("serve", "Run the nightly, the report and the upload on a schedule, under Prefect.")
    serve.add_argument("source", metavar="SOURCE", nargs="?", help="the fleet (or set ASSAY_SOURCE)")
    serve.add_argument("--store", help="a folder or s3://bucket/prefix (or set ASSAY_STORE)")
    serve.add_argument("--config", metavar="FILE", help="a TOML file of settings, read for each run")
    serve.add_argument("--scheduler", metavar="ADDR", help="use this Dask scheduler, not a local cluster")
    serve.add_argument(
        "--upload", metavar="PATH", action="append", default=[], help="upload it each night; may be repeated"
    )
    serve.add_argument("--html", metavar="FILE", help="where the report writes its page")
    serve.add_argument("--name", default="assay", help="of the deployments (default: assay)")
    serve.add_argument("--port", type=int, default=4200, help="for its own Prefect server (default: 4200)")
    when = serve.add_argument_group("schedule", "An empty CRON leaves that flow to run on request.")
    when.add_argument("--cron", metavar="CRON", help="of the nightly (default: '0 2 * * *')")
    when.add_argument("--report-cron", metavar="CRON", help="default: '0 7 * * *'")
    when.add_argument("--upload-cron", metavar="CRON", help="default: '0 1 * * *'")
    when.add_argument("--timezone", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    when.add_argument("--retries", metavar="N", type=int, help="of a run that could not finish (default: 2)")
    when.add_argument("--retry-seconds", metavar="S", type=int, help="before each retry (default: 300)")
