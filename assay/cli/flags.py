"""The flags that several commands share, and the reading of them."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import fields

import assay
from assay.errors import UsageError

PLACE = "a folder or s3://bucket/prefix"
DEVICES = ("auto", "cpu", "cuda")


def add_store(parser: ArgumentParser, purpose: str = "") -> None:
    text = f"{purpose}{PLACE} (or set ASSAY_STORE)"
    parser.add_argument("--store", default=os.environ.get("ASSAY_STORE"), help=text)


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings (or set ASSAY_CONFIG)")


def add_report_files(parser: ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="write the report as one page that needs no network")
    parser.add_argument("--markdown", metavar="FILE", help="write the summary as Markdown")
    parser.add_argument("--junit", metavar="FILE", help="write JUnit XML, with a test case for each model")


def add_fleet(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fleet",
        metavar="NAME",
        help="the fleet whose history judges the models (default: found from SOURCE)",
    )
    parser.add_argument("--workers", metavar="N", help="models at once (default: one a core)")


def add_prefect(parser: ArgumentParser, tracked: str = "it") -> None:
    purpose = f"track {tracked} even with no Prefect API configured"
    parser.add_argument("--prefect", action="store_true", default=None, help=purpose)


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="log each step on standard error")


def add_running(parser: ArgumentParser, *, inline_source: bool = True, probes: bool = False) -> None:
    add_config(parser)
    parser.add_argument(
        "--device", choices=DEVICES, help="where models run (default: auto, which is CUDA where it works)"
    )
    parser.add_argument("--timeout", metavar="S", help="seconds for each model (default: 600)")
    if probes:
        purpose = "run only the samples or one made-up example, and hold no model against itself"
        parser.add_argument("--no-probes", dest="probes", action="store_false", default=None, help=purpose)
    if inline_source:
        purpose = "run the Python source in a bundle's Torch graphs, with your permissions"
        parser.add_argument("--allow-inline-source", action="store_true", default=None, help=purpose)


def store_of(arguments: Namespace) -> str:
    if arguments.store is None:
        raise UsageError("Name the store, with --store FOLDER or --store s3://bucket/prefix.")
    return str(arguments.store)


def limit_of(arguments: Namespace) -> str | None:
    """Every --limit, as one text."""
    if any(not limit.strip() for limit in arguments.limit or ()):
        raise UsageError('--limit is empty. Write one such as "cosine >= 0.99".')
    return " and ".join(arguments.limit or ()) or None


def settings_of(arguments: Namespace) -> "assay.Settings":
    """A flag that has the name of a setting overrides it, unless it is None."""
    stated = {key.name: getattr(arguments, key.name, None) for key in fields(assay.Settings)}
    return assay.load_settings(arguments.config, **stated)
