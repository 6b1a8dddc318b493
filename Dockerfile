# Two images: `--target cpu`, and the default, `cuda`. See deploy/README.md.

FROM debian:12-slim AS tools
WORKDIR /src
COPY scripts/lib scripts/lib
COPY scripts/requirements scripts/requirements
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
RUN source scripts/lib/setup.sh; need_build_tools

FROM tools AS build-cpu
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache scripts/build -DWEFT_CUDA=OFF

FROM tools AS build-cuda
# Before the sources, so that editing them does not fetch the toolkit again.
RUN source scripts/lib/setup.sh; need_cuda
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache scripts/build -DWEFT_CUDA=ON

FROM debian:12-slim AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libcurl4 libfmt9 \
        libgrpc++1.51 libhwy1 libpcre2-8-0 libprometheus-cpp-core1.0 libprotobuf32 \
        libspdlog1.10 libssl3 libutf8proc2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home weft \
    && install --directory --owner weft /models
ENV HF_HOME=/models WEFT_CACHE_ROOT=/models/weft WEFT_HOST=0.0.0.0
USER 10001
EXPOSE 8000 50051
# The first start downloads the model.
HEALTHCHECK --start-period=30m CMD ["weft", "status", "--server", "127.0.0.1:50051"]
ENTRYPOINT ["weft"]
CMD ["--help"]

FROM runtime AS cpu
COPY --from=build-cpu /src/build/bin/ /usr/local/bin/

FROM runtime AS cuda
COPY --from=build-cuda /src/.deps/cuda/lib/libcublasLt.so.13 /src/.deps/cuda/lib/libnccl.so.2 \
    /usr/local/cuda/lib/
COPY --from=build-cuda /src/build/bin/ /usr/local/bin/
# NVIDIA's container toolkit mounts the host's driver.
ENV LD_LIBRARY_PATH=/usr/local/cuda/lib NVIDIA_DRIVER_CAPABILITIES=compute,utility
