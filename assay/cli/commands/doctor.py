"""`assay doctor`: a line for each check, and how to mend a fault."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import assay
from assay.cli import flags
from assay.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_store(parser)
    parser.add_argument("--scheduler", metavar="ADDR", help="a Dask scheduler to check")
    parser.add_argument(
        "--device", choices=flags.DEVICES, help="the device to check; with cuda, the lack of a GPU is a fault"
    )
    parser.add_argument(
        "--install", choices=["cpu", "cuda"], help="first make this build of ONNX Runtime the only one"
    )
    flags.add_config(parser)


def run(arguments: Namespace) -> bool:
    settings = flags.settings_of(arguments)
    if arguments.install:
        assay.install_runtime(arguments.install)
    diagnosis = assay.doctor(arguments.store, settings=settings)
    print_result(diagnosis, _lines(diagnosis), as_json=arguments.json)
    return diagnosis.is_bad


def _lines(diagnosis: "assay.Diagnosis") -> Iterator[str]:
    for check in diagnosis.checks:
        yield f"{check.health:8} {check.name:10} {check.message}"
        if check.repair:
            yield f"{'':8} {'repair:':10} {check.repair}"
