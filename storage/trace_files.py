"""A trace's events as Parquet, and in the Trace Event format that Perfetto and Chrome show."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from assay.runtime.tracing.events import Event, EventAction
from assay.storage.backends.disk import replacing


def write_parquet(events: Iterable[Event], path: str | os.PathLike[str]) -> None:
    """One row an event, and one column a field."""
    import pyarrow as pa  # Tracing alone is spared its memory.
    import pyarrow.parquet as pq

    text, number = pa.string(), pa.int64()
    columns = {
        **dict.fromkeys(["action", "kind"], text),
        **dict.fromkeys(["timestamp_ns", "duration_ns", "cpu_ns"], number),
        **dict.fromkeys(["device", "name", "dtype"], text),
        "shape": pa.list_(number),
        **dict.fromkeys(["nbytes", "nan_count", "inf_count"], number),
        "values": pa.list_(pa.float64()),
        "string_values": pa.list_(text),
        "node_index": number,
        **dict.fromkeys(["node", "op_domain", "op_type"], text),
        **dict.fromkeys(["inputs", "outputs"], pa.list_(text)),
        "subgraph_node_index": number,
        **dict.fromkeys(["subgraph_attribute", "scope"], text),
    }
    listed = list(events)
    table = pa.table({name: [getattr(one, name) for one in listed] for name in columns}, pa.schema(columns))
    with replacing(Path(path)) as file:
        pq.write_table(table, file, compression="zstd")


def write_chrome_trace(events: Iterable[Event], path: str | os.PathLike[str]) -> None:
    """A slice a node, a mark at each tensor with NaN or infinity, and a curve of the bytes held."""
    document = {"displayTimeUnit": "ms", "traceEvents": list(_entries(list(events)))}
    with replacing(Path(path)) as file:
        file.write(json.dumps(document, allow_nan=False).encode())


def _entries(events: list[Event]) -> Iterator[dict[str, Any]]:
    # Microseconds since the epoch would leave a double no digits for a short node.
    origin = min((event.timestamp_ns for event in events), default=0)
    held: dict[tuple[str, str], Event] = {}
    total = 0
    for event in events:
        entry = {"pid": 1, "tid": 1, "ts": (event.timestamp_ns - origin) / 1000}
        if event.action is EventAction.RUN_NODE:
            outputs = {name: _about(held.get((event.scope, name))) for name in event.outputs if name}
            about = {"node": event.node, "scope": event.scope, "inputs": event.inputs, "outputs": outputs}
            span = {"ph": "X", "dur": event.duration_ns / 1000, "cat": event.op_domain}
            yield entry | span | {"name": event.op_type, "args": about | {"device": event.device}}
            continue
        old = held.pop((event.scope, event.name), None)
        total += event.nbytes - (old.nbytes if old else 0)
        if event.action is not EventAction.REMOVE:
            held[event.scope, event.name] = event
        yield entry | {"ph": "C", "name": "tensors held", "args": {"bytes": total}}
        if event.nan_count or event.inf_count:
            counts = {"tensor": event.name, "nan_count": event.nan_count, "inf_count": event.inf_count}
            yield entry | {
                "ph": "i",
                "s": "t",
                "name": "NaN" if event.nan_count else "infinity",
                "args": counts,
            }


def _about(event: Event | None) -> str:
    if event is None:
        return "not a tensor"
    first = [*map(repr, event.values), *map(repr, event.string_values)]
    shown = f" = {', '.join(first)}{', ...' if event.truncated else ''}" if first else ""
    return f"{event.dtype}[{','.join(map(str, event.shape))}]{shown}"
