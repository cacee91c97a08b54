# The production deployment. docs/operators.md has the two commands that start it.
name: gputide

x-gputide: &gputide
  build: .
  restart: unless-stopped
  environment:
    GPUTIDE_DATABASE_URL: postgresql://gputide:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}@postgres/gputide
    GPUTIDE_BROKER_URL: redis://redis/0
    GPUTIDE_PUBLIC_URL: ${GPUTIDE_PUBLIC_URL:-http://localhost:8000}
  volumes:
    - data:/data
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  web:
    <<: *gputide
    ports:
      - ${GPUTIDE_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *gputide
    command: [gputide, worker]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: gputide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gputide]
      interval: 2s
      retries: 30

  # Rows hold all pending work, so Redis keeps nothing on disk.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

volumes:
  data:
  postgres:
