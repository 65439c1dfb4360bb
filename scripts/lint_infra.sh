#!/usr/bin/env bash
# Lint infra/, with no Docker engine and no cluster. `make lint-infra` installs the linters and runs this.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

hadolint infra/Dockerfile
shellcheck infra/*.sh scripts/*.sh

# The file refuses to load without its two passwords.
MINIO_ROOT_PASSWORD=unused STORE_SECRET_KEY=unused \
    docker-compose --file infra/compose.yaml --profile gpu config --quiet

kustomize build infra/kubernetes >"$work/manifests.yaml"
kubernetes-validate --strict --quiet "$work/manifests.yaml"
actionlint infra/ci/github-gate.yml
check-jsonschema --quiet --builtin-schema vendor.gitlab-ci infra/ci/gitlab-gate.yml
echo "infra/ passes its linters."
