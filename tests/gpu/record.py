"""The record of a run on a GPU, as Markdown for docs/reference/gpu.md."""

from collections import Counter
from datetime import UTC, datetime

import onnxruntime

import assay


def record_of(reports):
    """From pytest's reports of the tests marked `gpu`. Empty if all were skipped.

    A test adds to it by `record_property`: "device" is the GPU's description, and "rows" a table.
    """
    counted = [one for one in reports if one.when == "call" or not one.passed]
    if all(one.skipped for one in counted):
        return ""
    properties = [pair for one in counted for pair in one.user_properties]
    device = next((value for name, value in properties if name == "device"), "a GPU that no test described")
    counts = ", ".join(
        f"{count} {word}" for word, count in sorted(Counter(one.outcome for one in counted).items())
    )
    versions = f"Assay {assay.__version__} and ONNX Runtime {onnxruntime.__version__}"
    parts = [f"`make test-gpu` ran on {datetime.now(UTC):%Y-%m-%d} with {versions}, on {device}: {counts}."]
    parts.append("\n".join(f"- `{one.head_line}` {one.outcome}." for one in counted if not one.passed))
    parts += (_table(rows) for name, rows in properties if name == "rows")
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(rows):
    head, *body = (f"| {' | '.join(cells)} |" for cells in [rows[0], *(row.values() for row in rows)])
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])
