# Not run: no Docker engine has started this file. docs/scale-out.md gives the steps.
name: infomart

x-infomart: &infomart
  build: ..
  restart: unless-stopped
  init: true
  volumes:
    - mart:/mart
  environment:
    INFOMART_PASSWORD_DATABASE: ${POSTGRES_PASSWORD:?Set it to a new password.}
    INFOMART_WEB_TOKEN: ${INFOMART_WEB_TOKEN:?Set it to 16 random characters or more.}
    # Passed on when they are set, for a lake on S3.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_REGION:
    AWS_ENDPOINT_URL:
    AWS_ALLOW_HTTP:
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started

services:
  infomart:
    <<: *infomart
    command: [infomart, up, --host, 0.0.0.0, --localhost-only, --pages-host, 0.0.0.0]
    # The UI has no login. Behind a proxy, remove --localhost-only.
    ports:
      - 127.0.0.1:3000:3000
      - 127.0.0.1:3001:3001

  worker:
    <<: *infomart
    command: [infomart, worker]
    # A run that is under way is finished first.
    stop_grace_period: 10m
    deploy:
      replicas: 3

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: gim
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gim]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped

volumes:
  mart:
  postgres:
