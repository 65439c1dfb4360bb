# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t assay:cpu .
#   docker build -f infra/Dockerfile --target cuda -t assay:cuda .
# Build both from one commit: a worker whose code differs from the coordinator's is refused.
# The target `minio` is the S3 server of compose.yaml.

ARG BASE=python:3.12-slim-bookworm

# MinIO's own images have left Docker Hub. conda-forge builds the server that the tests run on.
FROM mambaorg/micromamba:2.3.3 AS build-minio
RUN micromamba install --yes --name base --override-channels --channel conda-forge \
    "minio-server>=2025.01" minio-client

# Both programs are linked statically.
FROM ${BASE} AS minio
COPY --from=build-minio /opt/conda/bin/minio /opt/conda/bin/mc /usr/local/bin/
ENTRYPOINT ["minio"]

FROM ${BASE} AS build-cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/assay/bin:$PATH
WORKDIR /src
COPY . .
RUN python -m venv /opt/assay && pip install --no-cache-dir --constraint requirements.lock .

# The two builds of ONNX Runtime overwrite each other, so the one goes before the other comes.
# CUDA and cuDNN come as wheels. The driver and nvidia-smi come from the host.
FROM build-cpu AS build-cuda
RUN version="$(python -c 'from importlib.metadata import version; print(version("onnxruntime"))')" \
    && pip uninstall --yes onnxruntime \
    && pip install --no-cache-dir --constraint requirements.lock "onnxruntime-gpu[cuda,cudnn]==${version}"

FROM ${BASE} AS runtime
# A StringNormalizer node needs the locale that it names, or else en_US.UTF-8.
# The package is not pinned, since its version has to be that of the base image's C library.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends locales-all \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home assay \
    && install -d -o assay -g assay /state
ENV PATH=/opt/assay/bin:$PATH PREFECT_HOME=/state DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 10001
WORKDIR /home/assay
CMD ["assay", "--help"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# NVIDIA's container toolkit puts the driver on the usual paths. Google Kubernetes Engine only mounts it here.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /opt/assay /opt/assay

FROM runtime AS cpu
COPY --from=build-cpu /opt/assay /opt/assay
