# A server, a worker and PostgreSQL on one machine. README.md says what to put in `.env`.

x-store: &store
  # The engine mounts an exec's inputs by the path that the worker sees, so the two must be equal.
  type: bind
  source: ${DATASPACE_STORE:-/var/lib/dataspace}
  target: ${DATASPACE_STORE:-/var/lib/dataspace}

x-settings: &settings
  DATASPACE_HOME: ${DATASPACE_STORE:-/var/lib/dataspace}
  # The key that secrets are hashed with has to outlive the containers.
  XDG_STATE_HOME: ${DATASPACE_STORE:-/var/lib/dataspace}/state
  DATASPACE_DATABASE: postgresql://dataspace@database/dataspace
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}

x-dataspace: &dataspace
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      BASE: ${BASE:-python:3.11-slim}
  init: true
  restart: unless-stopped
  depends_on:
    database:
      condition: service_healthy

services:
  server:
    <<: *dataspace
    command: dataspace serve --host 0.0.0.0 --jobs 0 --no-login
    environment:
      <<: *settings
      # A proxy on this machine arrives from the bridge's address, not from loopback.
      FORWARDED_ALLOW_IPS: "*"
    ports:
      - 127.0.0.1:${DATASPACE_PORT:-8000}:8000
    volumes:
      - *store

  worker:
    <<: *dataspace
    command: dataspace worker
    environment: *settings
    group_add:
      - ${DOCKER_GID:?set it in .env}
    # Time to stop its execs and hand its jobs back.
    stop_grace_period: 1m
    volumes:
      - *store
      - /var/run/docker.sock:/var/run/docker.sock

  database:
    image: ${POSTGRES_IMAGE:-postgres:15}
    environment:
      # From version 18 on, the image would otherwise keep its data outside the volume.
      PGDATA: /var/lib/postgresql/data
      POSTGRES_USER: dataspace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username dataspace
      interval: 2s
      retries: 60
    restart: unless-stopped
    volumes:
      - catalog:/var/lib/postgresql/data

volumes:
  catalog:
