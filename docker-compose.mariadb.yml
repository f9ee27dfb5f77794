# Keeps the ledger in MariaDB, so that the workers share no volume, as on machines of their own.
#
#   docker compose -f docker-compose.yml -f docker-compose.mariadb.yml up -d

x-novasched: &novasched
  environment:
    NOVASCHED_LEDGER: mysql://novasched:${NOVASCHED_DB_PASSWORD:-novasched}@mariadb/novasched
  volumes:
    # Takes the place of the ledger's volume.
    - type: tmpfs
      target: /var/lib/novasched

services:
  mariadb:
    image: ${MARIADB_IMAGE:-mariadb:11.4}
    environment:
      MARIADB_DATABASE: novasched
      MARIADB_USER: novasched
      MARIADB_PASSWORD: ${NOVASCHED_DB_PASSWORD:-novasched}
      MARIADB_RANDOM_ROOT_PASSWORD: "1"
    volumes:
      - database:/var/lib/mysql
    healthcheck:
      # The server that sets the database up opens no port.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/3306"]
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  worker:
    <<: *novasched
    depends_on:
      mariadb:
        condition: service_healthy

  client:
    <<: *novasched

volumes:
  database:
