"""`assay export`: what the export changed, and the file that it wrote."""

from argparse import ArgumentParser, Namespace

import assay
from assay.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a bundle of one graph, or a model file")
    parser.add_argument("--out", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--format", choices=["onnx", "neataptic"], default="onnx", help="the format to write (default: onnx)"
    )
    parser.add_argument("--float16", action="store_true", help="store NeatapticTS weights as float16")


def run(arguments: Namespace) -> bool:
    changes = assay.export_model(
        arguments.source, arguments.out, format=arguments.format, float16=arguments.float16
    )
    lines = [*(f"- {change}" for change in changes), f"Wrote {arguments.out}"]
    print_result({"model": arguments.out, "changes": changes}, lines, as_json=arguments.json)
    return False
