# docker compose -f docker/compose.yaml up --build
# The daemon, a kernel host, steady load, and Prometheus on 127.0.0.1:9090.
name: opd

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

# All of these run as the image's user, which makes them the daemon's owners.
x-client: &client
  <<: *locked
  image: opd
  pull_policy: never
  entrypoint: [opctl]
  volumes: ["socket:/run/opd:ro"]
  depends_on:
    daemon: {condition: service_healthy}

services:
  daemon:
    <<: *locked
    image: opd
    pull_policy: build
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [--stop-timeout, "10000"]
    stop_grace_period: 15s
    network_mode: none
    volumes: ["socket:/run/opd"]

  # It exits when the daemon does, and is restarted.
  host:
    <<: *client
    command: [host, /usr/local/lib/opd/librotary.so]
    network_mode: none
    healthcheck:
      test: [CMD, opctl, schema, "rope::rotary"]
      interval: 5s

  # It reports, and is restarted, every ten minutes.
  load:
    <<: *client
    command: [bench, --mix, /etc/opd/load.mix, --rate, "200", --duration, 10m]
    network_mode: none
    volumes: ["socket:/run/opd:ro", "./load.mix:/etc/opd/load.mix:ro"]
    healthcheck: {disable: true}
    depends_on:
      host: {condition: service_healthy}

  exporter:
    <<: *client
    command: [metrics, --listen, "0.0.0.0:9464"]
    ports: ["127.0.0.1:9464:9464"]
    healthcheck: {disable: true}

  prometheus:
    <<: *locked
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["series:/prometheus", "./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
    depends_on:
      exporter: {condition: service_started}

volumes:
  socket:
  series:
