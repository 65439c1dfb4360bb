# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t assay:cpu .
#   docker build -f infra/Dockerfile --target cuda -t assay:cuda .
# Build both from one commit: a worker whose code differs from the coordinator's is refused.

ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build-cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/assay/bin:$PATH
WORKDIR /src
COPY . .
RUN python -m venv /opt/assay && pip install --no-cache-dir --constraint requirements.lock .

# The two builds of ONNX Runtime overwrite each other, so the one goes before the other comes.
# CUDA and cuDNN come as wheels. The driver and nvidia-smi come from the NVIDIA container toolkit.
FROM build-cpu AS build-cuda
RUN version="$(python -c 'from importlib.metadata import version; print(version("onnxruntime"))')" \
    && pip uninstall --yes onnxruntime \
    && pip install --no-cache-dir --constraint requirements.lock "onnxruntime-gpu[cuda,cudnn]==${version}"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home assay && install -d -o assay -g assay /state
ENV PATH=/opt/assay/bin:$PATH PREFECT_HOME=/state DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 10001
WORKDIR /home/assay
CMD ["assay", "--help"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/assay /opt/assay

FROM runtime AS cpu
COPY --from=build-cpu /opt/assay /opt/assay
