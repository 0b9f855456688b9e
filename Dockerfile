FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ringside ./cmd/ringside && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ringside /usr/bin/ringside
COPY --from=build --chown=65532:65532 /out/data /data
# Without this, a forgotten config would start embedded shards, whose data would be lost with the container.
ENV RINGSIDE_REQUIRE_SHARDS=true PATH=/usr/bin
USER 65532:65532
WORKDIR /data
EXPOSE 6379 9380
ENTRYPOINT ["ringside"]
