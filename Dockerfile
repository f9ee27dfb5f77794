ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG CARGO_PROFILE=release
# Cargo.toml optimises on one core, which would keep the first `docker compose up` waiting for minutes more.
ARG CARGO_PROFILE_RELEASE_LTO=thin
ARG CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
WORKDIR /source
COPY . .
# A build image that already holds the binary is taken as it is.
RUN test -x /usr/local/bin/novasched \
    || cargo install --locked --profile "$CARGO_PROFILE" --path . --root /usr/local

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/novasched /usr/local/bin/
COPY config/cloud.yaml /etc/novasched/
RUN useradd --uid 10001 --user-group --home-dir /var/lib/novasched --shell /usr/sbin/nologin novasched \
    && install -d -o novasched -g novasched /var/lib/novasched
USER 10001:10001
WORKDIR /var/lib/novasched
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["novasched", "health"]
ENTRYPOINT ["novasched"]
CMD ["serve", "--cloud", "/etc/novasched/cloud.yaml", "--ledger", "/var/lib/novasched/cloud.ledger"]
