# One image for servers and workers: docker build --platform linux/amd64 -t paddock .
FROM golang:1.26.8-trixie AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make install DESTDIR=/out

FROM debian:trixie-slim
COPY infra/release/packages /tmp/packages
RUN apt-get update \
    && xargs -a /tmp/packages apt-get install -y --no-install-recommends \
    && rm -rf /var/lib/apt/lists/* /tmp/packages \
    && install -d -o 65532 -g 65532 /var/lib/paddock/server
COPY --from=build /out/usr/local /usr/local
# A worker is run as root instead.
USER 65532:65532
EXPOSE 7480 7481 7482
ENTRYPOINT ["paddock"]
CMD ["server"]
