#!/bin/sh
# Make the buckets `models` and `assay` on MinIO, and the user `assay` with the nightly's policy.
# It needs mc, MINIO_URL, MINIO_ROOT_USER, MINIO_ROOT_PASSWORD and STORE_SECRET_KEY, and can be run again.
set -eu

MC_CONFIG_DIR=$(mktemp -d)
export MC_CONFIG_DIR
trap 'rm -rf "$MC_CONFIG_DIR"' EXIT

mc alias set stack "$MINIO_URL" "$MINIO_ROOT_USER" "$MINIO_ROOT_PASSWORD" >/dev/null
mc mb --ignore-existing stack/models stack/assay
mc admin policy create stack assay-nightly "$(dirname "$0")/policies/nightly.json"
mc admin user add stack assay "$STORE_SECRET_KEY"
mc admin policy attach stack assay-nightly --user assay
