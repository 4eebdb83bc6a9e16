# From the project's root:  docker build -f docker/Dockerfile -t opd .
# Clients reach the daemon through /run/opd/opd.sock, which is private to user 10001.

# Debian 12 or 13.
ARG BASE=debian:13-slim

FROM ${BASE} AS build
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      gcc libc6-dev cmake ninja-build pkg-config \
      libuv1-dev libmsgpack-dev libjansson-dev libboost-context-dev libsleef-dev \
      libnghttp2-dev libnanopb-dev libmicrohttpd-dev protobuf-compiler libprotobuf-dev
COPY . /src
ARG CMAKE_OPTIONS
RUN cmake -S /src -B /build -G Ninja ${CMAKE_OPTIONS} \
 && cmake --build /build \
 && cmake --install /build --strip \
 && install -D -s /build/examples/librotary.so /usr/local/lib/opd/librotary.so
RUN /src/docker/gather.sh /image \
      /usr/local/bin/opd /usr/local/bin/opctl /usr/local/lib/opd/librotary.so \
 && install -d -m 0700 /image-run/opd

FROM scratch
COPY --from=build /image /
# A new named volume takes this folder's owner and mode.
COPY --from=build --chown=10001:10001 /image-run /run
USER 10001:10001
ENV PATH=/usr/local/bin OPD_SOCKET=/run/opd/opd.sock
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s CMD ["opctl", "health"]
ENTRYPOINT ["opd"]
