# Builds for the platform that it is asked for: docker buildx build --platform linux/amd64,linux/arm64 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked hack/build-static /ratline
RUN mkdir /skeleton && mkdir -m 1777 /skeleton/tmp

# hack/lib/image.sh makes the same image without Docker.
FROM scratch
COPY --from=build /skeleton/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /ratline /
USER 65532:65532
ENTRYPOINT ["/ratline"]
