# Copy this to .github/workflows/. It needs four variables of the repository:
#   GATE_PACKAGE   what pip installs Assay from, at the version that the nightly has
#   GATE_RUNTIME   the nightly's version of ONNX Runtime; with any other, every model runs
#   GATE_ROLE      a role that trusts this repository, with the policy in ../policies/gate.json
#   AWS_REGION     the store's region
name: Gate models

on:
  pull_request:
    paths: ["models/**", "assay.toml"]

permissions:
  contents: read
  id-token: write
  pull-requests: write

concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "$PACKAGE" "onnxruntime==$RUNTIME"
        env:
          RUNTIME: ${{ vars.GATE_RUNTIME }}
          PACKAGE: ${{ vars.GATE_PACKAGE }}
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.GATE_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Judge the change
        run: >-
          assay gate models --store s3://assay/store --fleet prod --config assay.toml
          --markdown gate.md --junit gate.xml --html gate.html
      - name: Write the summary and the comment
        if: ${{ !cancelled() && hashFiles('gate.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat gate.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file gate.md --edit-last --create-if-none
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            gate.html
            gate.xml
