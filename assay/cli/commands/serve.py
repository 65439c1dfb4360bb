"""`assay serve`: says what it serves and when, and then runs until it is stopped."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

import assay
from assay.cli import flags
from assay.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="?", help="the fleet (or set ASSAY_SOURCE)")
    flags.add_store(parser)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="a TOML file of settings for the nightly and the upload, read afresh for each run",
    )
    parser.add_argument("--scheduler", metavar="ADDR", help="use this Dask scheduler, not a local cluster")
    parser.add_argument(
        "--upload",
        metavar="PATH",
        action="append",
        default=[],
        help="what the upload sends; if SOURCE is tag:NAME, it moves that tag; may be repeated",
    )
    parser.add_argument("--html", metavar="FILE", help="where the report writes its page")
    parser.add_argument(
        "--name",
        default="assay",
        help="the name of the deployments; give each fleet its own (default: assay)",
    )
    parser.add_argument(
        "--port", type=int, default=4200, help="the port of its own Prefect server (default: 4200)"
    )
    flags.add_verbose(parser)
    when = parser.add_argument_group("schedule", "An empty CRON leaves that flow to run on request.")
    when.add_argument("--cron", metavar="CRON", help="when the nightly runs (default: '0 2 * * *')")
    when.add_argument("--report-cron", metavar="CRON", help="when the report runs (default: '0 7 * * *')")
    when.add_argument("--upload-cron", metavar="CRON", help="when the upload runs (default: '0 1 * * *')")
    when.add_argument(
        "--timezone", metavar="ZONE", help="the zone of those times, such as Europe/Paris (default: UTC)"
    )
    when.add_argument(
        "--retries",
        metavar="N",
        type=int,
        help="retries of a run that could not finish; a verdict is never retried (default: 2)",
    )
    when.add_argument(
        "--retry-seconds", metavar="S", type=int, help="seconds before each retry (default: 300)"
    )


def run(arguments: Namespace) -> bool:
    stated = {
        "nightly": arguments.cron,
        "report": arguments.report_cron,
        "upload": arguments.upload_cron,
        "timezone": arguments.timezone,
        "retries": arguments.retries,
        "retry_seconds": arguments.retry_seconds,
    }
    output = sys.stdout

    def show(serving: "assay.Serving") -> None:
        lines = [f"Serving at {serving.api}, until Ctrl-C."]
        for name, cron in serving.deployments.items():
            lines.append(f"{name}: {f'{cron} ({serving.timezone})' if cron else 'on request'}")
        with redirect_stdout(output):
            print_result(serving, lines, as_json=arguments.json)
        output.flush()

    with redirect_stdout(sys.stderr):
        assay.serve(
            arguments.source or os.environ.get("ASSAY_SOURCE"),
            arguments.store or os.environ.get("ASSAY_STORE"),
            config=arguments.config,
            scheduler=arguments.scheduler,
            schedule=assay.Schedule(**{key: value for key, value in stated.items() if value is not None}),
            upload=arguments.upload,
            html=arguments.html,
            name=arguments.name,
            port=arguments.port,
            on_ready=show,
        )
    return False
