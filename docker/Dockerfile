# warmbunk on llama.cpp's own server image. docs/serving.md shows how to build and run it.
ARG ENGINE_IMAGE=ghcr.io/ggml-org/llama.cpp:server-cuda

# An older glibc than the engine image's, so that the binary runs there.
FROM docker.io/library/rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release

FROM ${ENGINE_IMAGE}
COPY --from=build /src/target/release/warmbunk /usr/local/bin/warmbunk
ENV LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080 LLAMA_ARG_MODELS_PRESET=/models/models-preset.ini
EXPOSE 8080
ENTRYPOINT ["warmbunk", "serve", "--engine", "/app/llama-server"]
