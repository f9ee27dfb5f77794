# RabbitMQ and two workers on the cloud in config/cloud.yaml.
#
#   docker compose up -d
#   docker compose run --rm client request --flavor medium --count 3
#   docker compose up -d --scale worker=4
#   docker compose down --volumes

x-novasched: &novasched
  image: ${NOVASCHED_IMAGE:-novasched:local}
  environment:
    NOVASCHED_TRANSPORT_URL: rabbit://guest:guest@rabbitmq:5672/
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  rabbitmq:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4.1}
    hostname: rabbitmq
    ports:
      - 127.0.0.1:${NOVASCHED_AMQP_PORT:-5672}:5672
    healthcheck:
      # The port opens last, and this costs far less than rabbitmq-diagnostics.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  worker:
    <<: *novasched
    build:
      context: .
      args:
        BUILD_IMAGE: ${NOVASCHED_BUILD_IMAGE:-rust:1.95-bookworm}
        RUNTIME_IMAGE: ${NOVASCHED_RUNTIME_IMAGE:-debian:bookworm-slim}
    deploy:
      replicas: 2
    volumes:
      # The folder, not the file: many editors save by replacing the file.
      - ./config:/etc/novasched:ro
      - ledger:/var/lib/novasched
    healthcheck:
      test: [CMD, novasched, health]
      interval: 2s
      start_period: 1m
    depends_on:
      rabbitmq:
        condition: service_healthy
    restart: unless-stopped

  # Started only by `docker compose run`.
  client:
    <<: *novasched
    profiles: [client]
    command: [request, --flavor, small]
    healthcheck:
      disable: true

volumes:
  ledger:
