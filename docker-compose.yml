# RabbitMQ and two workers on config/cloud.yaml and config/novasched.conf. docker-compose.mariadb.yml adds MariaDB.
#
#   docker compose up -d
#   docker compose run --rm client request --flavor medium --count 3
#   docker compose port worker 9470        # the web page
#   docker compose up -d --scale worker=4
#   docker compose down --volumes

x-novasched: &novasched
  image: ${NOVASCHED_IMAGE:-novasched:local}
  environment:
    NOVASCHED_TRANSPORT_URL: rabbit://guest:guest@rabbitmq:5672/
    NOVASCHED_CONFIG_FILE: /etc/novasched/novasched.conf
    NOVASCHED_CLOUD: /etc/novasched/cloud.yaml
    NOVASCHED_LEDGER: /var/lib/novasched/cloud.ledger
    OS_NOVASCHED__HTTP_LISTEN: 0.0.0.0:9470
    OS_NOVASCHED__HTTP_PUBLISHED_ON_LOOPBACK: "true"
  volumes:
    # The folder, not the files: many editors save by replacing the file.
    - ./config:/etc/novasched:ro
    - ledger:/var/lib/novasched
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
    command: [serve]
    ports:
      # Each worker gets one of these.
      - 127.0.0.1:${NOVASCHED_HTTP_PORTS:-9470-9501}:9470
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
