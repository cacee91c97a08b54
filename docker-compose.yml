# The production deployment. docs/operators/production.md has the commands that start it.
name: gputide

x-gputide: &gputide
  build: .
  restart: unless-stopped
  env_file: .env
  environment:
    GPUTIDE_DATABASE_URL: postgresql://gputide:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}@postgres/gputide
    GPUTIDE_BROKER_URL: redis://redis/0
    GPUTIDE_PUBLIC_URL: https://${GPUTIDE_HOSTNAME:?Set GPUTIDE_HOSTNAME in .env}
    GPUTIDE_BEHIND_PROXY: "1"
    GPUTIDE_LOG_FORMAT: ${GPUTIDE_LOG_FORMAT:-json}
    GPUTIDE_LOG_LEVEL: ${GPUTIDE_LOG_LEVEL:-info}
  volumes:
    - data:/data
  logging: &logging
    driver: local
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

x-web: &web
  <<: *gputide
  command: [gputide, server, --host, 0.0.0.0]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz?web')"]
    interval: 10s
    start_period: 60s

# Each worker runs a Celery beat, since a single one could fail alone and its tasks may safely repeat.
x-worker: &worker
  <<: *gputide
  command: [gputide, worker]
  healthcheck:
    test: [CMD, gputide, admin, health]
    interval: 60s
    start_period: 60s

services:
  web-1: *web
  web-2: *web
  worker-1: *worker
  worker-2: *worker

  proxy:
    image: caddy:2
    restart: unless-stopped
    working_dir: /etc/caddy
    environment:
      GPUTIDE_HOSTNAME: ${GPUTIDE_HOSTNAME:?Set GPUTIDE_HOSTNAME in .env}
      GPUTIDE_TLS: ${GPUTIDE_TLS:-internal}
    ports: ["80:80", "443:443"]
    volumes:
      - ./deploy:/etc/caddy:ro
      - certificates:/data
    logging: *logging
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "443"]
      interval: 10s

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=200, -c, shared_buffers=512MB]
    shm_size: 256mb
    environment:
      POSTGRES_USER: gputide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    logging: *logging
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gputide]
      interval: 2s
      retries: 30

  # Rows hold all pending work, so Redis keeps nothing on disk.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    logging: *logging
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

volumes:
  data:
  postgres:
  certificates:
