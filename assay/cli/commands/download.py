"""`assay download`: progress in bytes, and then how much was fetched."""

from argparse import ArgumentParser, Namespace

import assay
from assay.cli import flags
from assay.cli.failures import report_failures
from assay.cli.output import print_result
from assay.cli.progress import byte_progress
from assay.text import counted, size_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", metavar="DIGEST", help="sha256:HEX of a file or manifest, or tag:NAME")
    flags.add_store(parser)
    parser.add_argument("--out", metavar="PATH", required=True, help="the file, or the tree's folder")
    parser.add_argument("--raw", action="store_true", help="write a manifest itself, not its tree")


def run(arguments: Namespace) -> bool:
    store = flags.store_of(arguments)
    with byte_progress() as progress:
        result = assay.download(
            arguments.reference, store, arguments.out, raw=arguments.raw, progress=progress
        )
    fetched = size_of(sum(file.size for file in result.files if file.downloaded))
    line = f"{counted(len(result.files), 'file')} in {arguments.out}: {fetched} downloaded."
    print_result(result, [line], as_json=arguments.json)
    return report_failures(result.failures, "so the download is not whole")
