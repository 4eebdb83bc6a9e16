# From the project's root:  docker build -f docker/Dockerfile -t opd .
# Clients reach the daemon through /run/opd/opd.sock, which is private to user 10001.

# Debian 12 or 13.
ARG BASE=debian:13-slim

FROM ${BASE} AS build
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      gcc libc6-dev cmake ninja-build pkg-config \
      libuv1-dev libmsgpack-dev libjansson-dev libboost-context-dev libsleef-dev \
      libnghttp2-dev libnanopb-dev protobuf-compiler libprotobuf-dev
COPY . /src
ARG CMAKE_OPTIONS
RUN cmake -S /src -B /build -G Ninja ${CMAKE_OPTIONS} \
 && cmake --build /build \
 && cmake --install /build --prefix /install --strip

FROM ${BASE}
# The pattern covers both releases' names for msgpack-c.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      libuv1 libjansson4 libnghttp2-14 libsleef3 '^libmsgpack-?c2$' \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /install /usr/local
RUN ldconfig && install -d -o 10001 -g 10001 -m 0700 /run/opd
USER 10001:10001
ENV OPD_SOCKET=/run/opd/opd.sock
ENTRYPOINT ["opd"]
