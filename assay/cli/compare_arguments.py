"""The flags of `assay compare`."""

from argparse import ArgumentParser


def add_compare_arguments(compare: ArgumentParser) -> None:
    compare.add_argument(
        "baseline", metavar="BASELINE", help="the model to trust: whatever `assay run` takes"
    )
    compare.add_argument("candidate", metavar="CANDIDATE", help="the model to judge; it may be the same")
    compare.add_argument(
        "--limit", metavar="TEXT", action="append", help='such as "cosine >= 0.99"; may be repeated'
    )
    compare.add_argument("--locate", action="store_true", help="name the first node at fault")
    compare.add_argument(
        "--reproducer",
        metavar="DIR",
        help="locate, and write that node to a new folder as a small model, with real weights and inputs",
    )
    for side in ("baseline", "candidate"):
        compare.add_argument(
            f"--{side}-device", choices=["auto", "cpu", "cuda"], help="default: that of --device"
        )
        compare.add_argument(
            f"--{side}-optimizer",
            choices=["off", "basic", "extended", "all"],
            default="all",
            help="ONNX Runtime's graph optimizations (default: all)",
        )
