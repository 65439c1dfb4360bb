"""`assay worker` and `assay serve`. Each says what it started, and then runs until it is stopped."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

import assay
from assay.cli.plain import one_line, print_json
from assay.errors import UsageError
from assay.text import counted


def worker(arguments: Namespace, settings: "assay.Settings") -> None:
    try:
        memory = arguments.memory and assay.load_settings(memory_limit=arguments.memory).memory_limit
    except UsageError:
        raise UsageError(f'--memory must be a size such as "64 GB", not {arguments.memory!r}.') from None

    def show(plans: Sequence["assay.WorkerPlan"]) -> None:
        if arguments.json:
            print_json({"scheduler": settings.scheduler, "workers": plans})
        else:
            for plan in plans:
                share = f"{counted(plan.slots, 'slot')}, {plan.memory / 1e9:.3g} GB, {plan.gpu or 'no GPU'}"
                print(one_line(f"{plan.name} works for {settings.scheduler}: {share}."))
        sys.stdout.flush()

    assay.worker(settings=settings, host=arguments.host, memory=memory, on_ready=show)


def serve(arguments: Namespace) -> None:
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
        with redirect_stdout(output):
            if arguments.json:
                print_json(serving)
            else:
                print(one_line(f"Serving at {serving.api}, until Ctrl-C."))
                for name, cron in serving.deployments.items():
                    print(one_line(f"{name}: {f'{cron} ({serving.timezone})' if cron else 'on request'}"))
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
