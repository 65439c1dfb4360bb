"""Models whose outputs are known, and data sets for them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import assay
from tests.fleets import model, save

DRAWS = np.random.default_rng(17)
TRUE = DRAWS.normal(0, 1, (12, 8)).astype(np.float32)
OTHER = DRAWS.normal(0, 1, (12, 8)).astype(np.float32)
X = DRAWS.normal(0, 1, (1500, 12)).astype(np.float32)
LABELS = (X @ TRUE).argmax(axis=1)
TABLE = DRAWS.normal(0, 1, (30, 30)).astype(np.float32)
SENTENCES = [DRAWS.integers(0, 30, length) for length in (1, *DRAWS.integers(2, 9, 199))]


def classifier(error=0.0, batch="N", last="logits = Identity(z)"):
    """With no error, it gives every label."""
    text = f"(float[{batch},12] x) => (float[{batch},8] logits) {{ z = MatMul(x, w) {last} }}"
    return model(text, w=TRUE + np.float32(error) * OTHER)


def logits(error):
    return X @ (TRUE + np.float32(error) * OTHER)


def lookup(output, table, length="S"):
    ports = f"int64[B,{length}] input_ids, int64[B,{length}] attention_mask"
    return model(
        f"({ports}) => (float[B,{length},30] {output}) {{ {output} = Gather(t, input_ids) }}", t=table
    )


def written(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez_compressed(path, **columns)
    else:
        lists = {name: [np.asarray(row).tolist() for row in rows] for name, rows in columns.items()}
        pq.write_table(pa.table(lists), path, row_group_size=700)
    return path


def compared(folder, baseline, candidate, columns, file="test.npz", *, table=None, **options):
    paths = save(folder / "a", baseline), save(folder / "b", candidate)
    settings = assay.Settings(probes=False, models={"*": assay.ModelSettings(**table or {})})
    return assay.compare(*paths, data=written(folder / file, **columns), settings=settings, **options)


def metrics_of(result):
    return {row.metric: row.value for row in result.metrics if row.comparison == "labels"}
