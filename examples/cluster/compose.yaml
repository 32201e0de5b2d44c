# Two nodes and their database on one machine, to try a takeover.

x-node: &node
  image: agtp-host
  stop_grace_period: 80s
  depends_on:
    init: {condition: service_completed_successfully}

x-database: &database
  AGTP_DATABASE: host=database user=postgres password='${POSTGRES_PASSWORD:?choose a password}'

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  # Makes the deployment in the first node's folder, and copies it to the second's, once.
  init:
    image: agtp-host
    user: root
    environment: *database
    volumes: [one:/site, two:/copy, ./agtp-server.toml:/agtp-server.toml:ro]
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /copy/keys ] && exit
        agtp-host init /site
        cp /agtp-server.toml /site
        agtp-host cluster init /site
        chown -R agtp /site
        cp -a /site/. /copy
    depends_on:
      database: {condition: service_healthy}

  one:
    <<: *node
    environment: {<<: *database, AGTP_NODE: one}
    volumes: [one:/site]
    ports: ["127.0.0.1:4480:4480"]

  two:
    <<: *node
    environment: {<<: *database, AGTP_NODE: two}
    volumes: [two:/site]
    ports: ["127.0.0.1:4490:4480"]

volumes:
  database:
  one:
  two:
