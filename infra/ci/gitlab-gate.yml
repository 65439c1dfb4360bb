# Add this to .gitlab-ci.yml. It needs four CI/CD variables:
#   PACKAGE       what pip installs Assay from, at the version that the nightly has
#   RUNTIME       the nightly's version of ONNX Runtime; with any other, every model runs
#   AWS_ROLE_ARN  a role that trusts this project, with the policy in ../policies/gate.json
#   AWS_REGION    the store's region
gate-models:
  image: python:3.11
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: ["models/**/*", "assay.toml"]
  id_tokens:
    AWS_ID_TOKEN:
      aud: sts.amazonaws.com
  variables:
    AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/aws-token
    AWS_DEFAULT_REGION: $AWS_REGION
  script:
    - pip install "$PACKAGE" "onnxruntime==$RUNTIME"
    - printf %s "$AWS_ID_TOKEN" > "$AWS_WEB_IDENTITY_TOKEN_FILE"
    - >-
      assay gate models --store s3://assay/store --fleet prod --config assay.toml
      --markdown gate.md --junit gate.xml --html gate.html
  artifacts:
    when: always
    expose_as: Model gate
    paths: [gate.html, gate.md]
    reports:
      junit: gate.xml
