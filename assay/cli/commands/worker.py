"""`assay worker`: says which workers it started, and then runs until it is stopped."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

import assay
from assay.cli import flags
from assay.cli.output import print_result
from assay.errors import UsageError
from assay.text import counted


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDR",
        help="the scheduler's tcp:// or tls:// address (or set ASSAY_SCHEDULER)",
    )
    parser.add_argument(
        "--device",
        choices=flags.DEVICES,
        help="cpu leaves the GPUs alone, and cuda exits 2 unless CUDA works (default: auto, every GPU "
        "there is)",
    )
    parser.add_argument(
        "--workers",
        metavar="N",
        help="models at once on this machine, divided among its workers (default: one a core)",
    )
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="what those models may take together (default: 3/4 of the machine's or the container's memory)",
    )
    parser.add_argument(
        "--host",
        metavar="ADDR",
        default="127.0.0.1",
        help="the address at which the scheduler reaches this machine; set it when that is another "
        "machine (default: 127.0.0.1)",
    )
    flags.add_config(parser)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    settings = flags.settings_of(arguments)
    try:
        memory = arguments.memory and assay.load_settings(memory_limit=arguments.memory).memory_limit
    except UsageError:
        raise UsageError(f'--memory must be a size such as "64 GB", not {arguments.memory!r}.') from None

    def show(plans: Sequence["assay.WorkerPlan"]) -> None:
        lines = (f"{plan.name} works for {settings.scheduler}: {_share(plan)}." for plan in plans)
        print_result({"scheduler": settings.scheduler, "workers": plans}, lines, as_json=arguments.json)
        sys.stdout.flush()

    assay.worker(settings=settings, host=arguments.host, memory=memory, on_ready=show)
    return False


def _share(plan: "assay.WorkerPlan") -> str:
    return f"{counted(plan.slots, 'slot')}, {plan.memory / 1e9:.3g} GB, {plan.gpu or 'no GPU'}"
