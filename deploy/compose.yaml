# The whole service on one machine with GPUs. docs/cluster.md says how to start it.
name: cgsweep

x-part: &part
  image: cgsweep
  pull_policy: never
  init: true
  restart: unless-stopped

x-database: &database
  CGSWEEP_DATABASE_URL: postgresql://cgsweep:${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}@postgres/cgsweep

x-cluster: &cluster
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?make one with openssl rand -hex 32}
  CGSWEEP_STORAGE: ${CGSWEEP_STORAGE:-/shared/storage}
  # These are passed on only if they are set.
  CGSWEEP_NODE_CACHE_GB:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_ENDPOINT_URL:
  AWS_REGION:
  HF_TOKEN:

x-volumes: &volumes
  - type: bind
    source: ${CGSWEEP_DATA:?give the absolute path of the folder of data sets}
    target: /data
  - shared:/shared

x-probe: &probe
  interval: 5s
  start_period: 2m

services:
  api:
    <<: *part
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [cgsweep-start, api]
    environment:
      <<: [*database, *cluster]
      CGSWEEP_TOKEN: ${CGSWEEP_TOKEN:?make one with openssl rand -hex 32}
      CGSWEEP_READ_TOKEN:
      RAY_ADDRESS: http://head:8265
      MLFLOW_TRACKING_URI: http://mlflow:5000
      CGSWEEP_MLFLOW_URL: http://localhost:5000
    volumes: *volumes
    ports: ["${CGSWEEP_LISTEN:-127.0.0.1}:8000:8000"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8000/healthz"]
    depends_on:
      postgres: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      head: {condition: service_healthy}

  head:
    <<: *part
    command: [cgsweep-start, head]
    environment:
      <<: [*database, *cluster]
    volumes: *volumes
    shm_size: 4gb
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]

  worker:
    <<: *part
    command: [cgsweep-start, worker, "head:6379"]
    environment: *cluster
    volumes: *volumes
    shm_size: 10gb
    # One worker for all the GPUs. A second would offer the same ones again.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *part
    command: [cgsweep-start, mlflow]
    environment:
      <<: *database
      MLFLOW_ARTIFACTS_DESTINATION: /artifacts
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
    volumes: ["artifacts:/artifacts"]
    # It asks for no password, so it stays on loopback.
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    restart: unless-stopped
    # Each running sweep holds up to three connections.
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: cgsweep
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cgsweep]

volumes:
  artifacts:
  database:
  shared:
