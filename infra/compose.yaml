# export MINIO_ROOT_PASSWORD=$(openssl rand -hex 16) STORE_SECRET_KEY=$(openssl rand -hex 16)
# docker compose -f infra/compose.yaml up --build        (with --profile gpu for the GPU worker)
#
# The services meet on Compose's own network. The host gets MinIO and Prefect, on loopback alone.

name: assay

# No service names an image. Compose builds them all at once, and two builds of one tag can fail each other.
# Each gets its own tag, and they share every layer.
x-assay: &assay
  build: { context: .., dockerfile: infra/Dockerfile, target: cpu }
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-access: &access
  ASSAY_SCHEDULER: tcp://scheduler:8786
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_ACCESS_KEY_ID: assay
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET_KEY:?Choose a secret key for the user assay}
  AWS_EC2_METADATA_DISABLED: "true"

x-worker: &worker
  <<: *assay
  environment: *access
  depends_on:
    buckets: { condition: service_completed_successfully }
    scheduler: { condition: service_healthy }

services:
  minio:
    build: &minio { context: .., dockerfile: infra/Dockerfile, target: minio }
    command: [server, /data]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: admin
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?Choose a password for MinIO}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9000/minio/health/cluster')"]
      interval: 2s
      retries: 30

  buckets:
    build: *minio
    entrypoint: [sh, /infra/buckets.sh]
    environment:
      MINIO_URL: http://minio:9000
      MINIO_ROOT_USER: admin
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?Choose a password for MinIO}
      STORE_SECRET_KEY: ${STORE_SECRET_KEY:?Choose a secret key for the user assay}
    volumes: [".:/infra:ro"]
    depends_on:
      minio: { condition: service_healthy }

  prefect:
    <<: *assay
    command: [prefect, server, start, --host, prefect, --port, "4200"]
    environment:
      # With its leases in memory, a server that restarts during a run would never free that run's slot.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_UI_STATIC_DIRECTORY: /state/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/state"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://prefect:4200/api/health')"]
      interval: 5s
      retries: 60

  scheduler:
    <<: *assay
    command: [dask, scheduler, --host, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8787/health')"]
      interval: 5s
      retries: 20

  worker:
    <<: *worker
    command: [sh, -c, 'exec assay worker --device cpu --host "$$(hostname)"']
    # Replicas share the host's memory, and each would otherwise count on three quarters of it.
    mem_limit: ${WORKER_MEMORY:-4g}
    cpus: ${WORKER_CPUS:-2}
    deploy: { replicas: 2 }

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: .., dockerfile: infra/Dockerfile, target: cuda }
    command: [sh, -c, 'exec assay worker --device cuda --host "$$(hostname)"']
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  serve:
    <<: *assay
    command: [assay, serve, "s3://models", --store, "s3://assay/store", --config, /configs/s3-nightly.toml]
    environment:
      <<: *access
      PREFECT_API_URL: http://prefect:4200/api
      ASSAY_WEBHOOK: ${ASSAY_WEBHOOK:-}
    volumes: ["../configs:/configs:ro"]
    stop_grace_period: 1m
    depends_on:
      buckets: { condition: service_completed_successfully }
      prefect: { condition: service_healthy }
      scheduler: { condition: service_healthy }

volumes:
  minio:
  prefect:
