# From the repository's root: docker build -f deploy/containers/Dockerfile -t jobtracker .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make build VERSION=$VERSION

# Tasks run in this image too, so it has a shell; add what your jobs need.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 8021 --no-create-home --shell /usr/sbin/nologin jobtracker \
    && install -d -m 700 -o jobtracker -g jobtracker /var/lib/jobtracker/server
COPY --from=build /src/bin/jobtracker /usr/local/bin/jobtracker
# A node manager is run as root instead, to give tasks other accounts.
USER 8021
EXPOSE 8021/tcp 8021/udp 8022/tcp 8022/udp
ENTRYPOINT ["tini", "--", "jobtracker"]
