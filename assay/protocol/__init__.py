"""The runlocal documents: their types, strict JSON, digests and bundles."""
