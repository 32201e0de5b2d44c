FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path runtime/cli --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 4480 agtp \
    && install --directory --owner agtp --mode 0700 /site
COPY --from=build /usr/local/bin/agtp-host /usr/local/bin/
USER 4480
VOLUME /site
EXPOSE 4480/tcp 4480/udp
ENTRYPOINT ["agtp-host"]
CMD ["serve", "/site", "--listen", "0.0.0.0:4480", "--log-format", "json"]
