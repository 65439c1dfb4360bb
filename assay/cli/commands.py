"""What each subcommand does with its arguments. Each returns whether it found something bad."""

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import asdict, fields
from pathlib import Path

import assay
from assay.cli import store_commands
from assay.cli.plain import escaped_json, one_line, print_json
from assay.errors import OutsideFaultError, UsageError
from assay.text import counted, some


def demo_command(arguments: Namespace) -> bool:
    from assay.cli import reports

    reports.demo(arguments)
    return False


def report_command(arguments: Namespace) -> bool:
    from assay.cli import reports

    return reports.report(arguments, store_of(arguments))


def nightly_command(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.parent import head_start

    with head_start("assay.tasks.execute"):
        from assay.cli import terminal

        settings, store = _settings(arguments), store_of(arguments)
        with terminal.progress_bars() as progress, redirect_stdout(sys.stderr):
            run = assay.nightly(
                arguments.source, store, settings=settings, progress=progress, full=arguments.full
            )
    if arguments.json:
        print_json(run)
    else:
        terminal.show_run(run, store)
    if run.exit_code == 2:
        sys.stdout.flush()
        causes = [f"{model.model}: {model.message}" for model in run.models if model.outside_fault]
        raise OutsideFaultError(f"{counted(len(causes), 'model')} could not be judged. {causes[0]}")
    return run.is_bad


def accept_command(arguments: Namespace) -> bool:
    acceptance = assay.accept(
        store_of(arguments),
        arguments.models,
        reason=arguments.reason,
        by=arguments.by,
        run_id=arguments.run,
        fleet=assay.load_settings(fleet=arguments.fleet).fleet,
    )
    if arguments.json:
        print_json(acceptance)
    elif acceptance.models:
        accepted = f"{counted(len(acceptance.models), 'model')} as of the run {acceptance.run_id}"
        print(one_line(f"{acceptance.by} accepted {accepted}: {some(acceptance.models)}"))
    else:
        run = f"The run {acceptance.run_id} of the fleet {acceptance.fleet}"
        print(one_line(f"{run} has no such regression, so nothing was accepted. --fleet names another."))
    return False


def run_command(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.parent import head_start

    with head_start("assay.tasks.execute"):
        outcome = assay.run(
            arguments.path, settings=_settings(arguments), record=arguments.record, store=arguments.store
        )
    if arguments.json:
        print_json(outcome)
    else:
        from assay.cli import terminal

        terminal.show_model(outcome)
    return outcome.status.is_bad


def compare_command(arguments: Namespace) -> bool:
    from assay.cli import comparison

    return comparison.compare(arguments, _settings(arguments))


def inspect_command(arguments: Namespace) -> bool:
    from assay.cli.inspection import show_inspection

    inspection = assay.inspect(arguments.path, growing=arguments.growing)
    (print_json if arguments.json else show_inspection)(inspection)
    return False


def trace_command(arguments: Namespace) -> bool:
    from assay.cli.tracing import check_options, report_trace

    check_options(arguments)
    trace = assay.trace(
        arguments.path,
        settings=_settings(arguments),
        example=arguments.example,
        kernels=arguments.kernels,
        record_values=arguments.values,
    )
    report_trace(trace, arguments)
    return trace.status.is_bad


def check_command(arguments: Namespace) -> bool:
    from assay.cli.findings import show_check, show_fixes, show_targets
    from assay.protocol.bundle import readable_json, request_file

    settings, valid = _settings(arguments), True
    for path in arguments.paths:  # A mistyped path stops the command before any file is changed.
        request_file(Path(path))
    for path in arguments.paths:
        fixes = assay.fix(path) if arguments.fix else ()
        report = assay.check(path, store=arguments.store, settings=settings)
        elaborated = assay.elaborate(path) if arguments.elaborated and report.revision_digest else None
        valid &= report.valid
        if arguments.json:
            more = {"elaborated": elaborated} if arguments.elaborated else {}
            print_json({"path": path, **asdict(report), "fixes": fixes, **more})
            continue
        with redirect_stdout(sys.stderr if arguments.elaborated else sys.stdout):
            show_fixes(path, fixes)
            show_check(path, report.valid, report.findings)
            show_targets(report.targets)
        if elaborated:
            print(escaped_json(readable_json(elaborated)))
    return not valid


def rules_command(arguments: Namespace) -> bool:
    from assay.cli.findings import show_rules

    rules = assay.describe_rules(arguments.code)
    if arguments.json:
        print_json({"rules": rules})
    else:
        show_rules(rules)
    return False


def import_command(arguments: Namespace) -> bool:
    from assay.cli.findings import show_check

    imported = assay.import_model(arguments.model, arguments.out, settings=_settings(arguments))
    if arguments.json:
        print_json(imported)
    else:
        for warning in imported.warnings:
            print(f"warning: {one_line(warning)}")
        show_check(arguments.out, imported.valid, imported.findings)
    return not imported.valid


def export_command(arguments: Namespace) -> bool:
    changes = assay.export_model(
        arguments.source, arguments.out, format=arguments.format, float16=arguments.float16
    )
    if arguments.json:
        print_json({"model": arguments.out, "changes": changes})
    else:
        for change in changes:
            print(f"- {one_line(change)}")
        print(f"Wrote {one_line(arguments.out)}")
    return False


def upload_command(arguments: Namespace) -> bool:
    return store_commands.upload(arguments, store_of(arguments), _settings(arguments))


def download_command(arguments: Namespace) -> bool:
    return store_commands.download(arguments, store_of(arguments))


def store_command(arguments: Namespace) -> bool:
    return store_commands.upkeep(arguments, store_of(arguments))


def doctor_command(arguments: Namespace) -> bool:
    from assay.cli import doctoring

    return doctoring.doctor(arguments, _settings(arguments))


def worker_command(arguments: Namespace) -> bool:
    from assay.cli import cluster_commands

    cluster_commands.worker(arguments, _settings(arguments))
    return False


def serve_command(arguments: Namespace) -> bool:
    from assay.cli import cluster_commands

    cluster_commands.serve(arguments)
    return False


def store_of(arguments: Namespace) -> str:
    store: str | None = arguments.store if arguments.store is not None else os.environ.get("ASSAY_STORE")
    if store is None:
        raise UsageError("Name the store, with --store FOLDER or --store s3://bucket/prefix.")
    return store


def _settings(arguments: Namespace) -> "assay.Settings":
    flags = {key.name: getattr(arguments, key.name, None) for key in fields(assay.Settings)}
    return assay.load_settings(arguments.config, **flags)
