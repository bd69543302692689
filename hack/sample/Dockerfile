# Build from the repository's root: docker build --file hack/sample/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked cargo build --locked --example widget-operator

FROM debian:bookworm-slim
COPY --from=build /src/target/debug/examples/widget-operator /
USER 65532:65532
ENTRYPOINT ["/widget-operator"]
