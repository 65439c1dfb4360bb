"""What `assay doctor` shows."""

import os
from argparse import Namespace

import assay
from assay.cli.plain import one_line, print_json


def doctor(arguments: Namespace, settings: "assay.Settings") -> bool:
    if arguments.install:
        assay.install_runtime(arguments.install)
    store = arguments.store if arguments.store is not None else os.environ.get("ASSAY_STORE")
    diagnosis = assay.doctor(store, settings=settings)
    if arguments.json:
        print_json(diagnosis)
        return diagnosis.is_bad
    for check in diagnosis.checks:
        print(f"{check.health:8} {check.name:10} {one_line(check.message)}")
        if check.repair:
            print(f"{'':8} {'repair:':10} {one_line(check.repair)}")
    return diagnosis.is_bad
