# Two images: `--target cpu`, and the default, `cuda`. See deploy/README.md.

ARG BASE=debian:12-slim

FROM $BASE AS tools
WORKDIR /src
COPY scripts/lib/setup.sh scripts/lib/
COPY scripts/requirements scripts/requirements
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
RUN source scripts/lib/setup.sh; need_build_tools; need_packaging_tools

FROM tools AS build-cpu
COPY . .
ARG CMAKE_OPTIONS=""
RUN --mount=type=cache,target=/root/.cache/ccache scripts/package -DWEFT_CUDA=OFF $CMAKE_OPTIONS

FROM tools AS build-cuda
# Before the sources, so that editing them does not fetch the toolkit again.
RUN source scripts/lib/setup.sh; need_cuda
COPY . .
ARG CMAKE_OPTIONS=""
RUN --mount=type=cache,target=/root/.cache/ccache scripts/package -DWEFT_CUDA=ON $CMAKE_OPTIONS

FROM $BASE AS runtime
RUN useradd --uid 10001 --create-home weft && install --directory --owner weft /models
ENV HF_HOME=/models WEFT_CACHE_ROOT=/models/weft WEFT_HOST=0.0.0.0
EXPOSE 8000 50051
# The first start downloads the model. A certificate would not be one for 127.0.0.1.
HEALTHCHECK --start-period=30m --interval=10s --timeout=5s \
    CMD curl --fail --silent --show-error --insecure --noproxy '*' \
        "http${WEFT_SSL_CERTFILE:+s}://127.0.0.1:${WEFT_PORT:-8000}/health"
ENTRYPOINT ["weft"]
CMD ["--help"]

FROM runtime AS cpu
RUN --mount=type=bind,from=build-cpu,source=/src/build/packages,target=/mnt \
    apt-get update \
    && apt-get install --yes --no-install-recommends curl /mnt/weft_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER 10001

FROM runtime AS cuda
RUN --mount=type=bind,from=build-cuda,source=/src/build/packages,target=/mnt \
    apt-get update \
    && apt-get install --yes --no-install-recommends curl /mnt/weft_*.deb /mnt/weft-cuda*.deb \
    && rm -rf /var/lib/apt/lists/*
# NVIDIA's container toolkit mounts the host's driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
