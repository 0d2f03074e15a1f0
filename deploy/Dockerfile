# One image for drivers, schedulers, workers and notebooks, so that their versions agree.
# From the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.12-slim AS build
ARG EXTRAS=gateway,kubernetes
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY ogfcloud ogfcloud
COPY deploy/requirements.txt ./
RUN pip install --no-cache-dir uv==0.14.0 \
    && uv venv /opt/ogfcloud \
    && uv pip install --python /opt/ogfcloud/bin/python --no-cache --compile-bytecode \
        --constraint constraints.txt --requirement requirements.txt ".[${EXTRAS}]"

FROM python:3.12-slim
# Rasterio's wheel needs expat, and does not bring it.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 jovyan
COPY --from=build /opt/ogfcloud /opt/ogfcloud
# The chart's pods can write only to /tmp. GKE mounts the GPU's driver, but adds it to no path.
ENV PATH=/opt/ogfcloud/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    MPLCONFIGDIR=/tmp/matplotlib \
    NUMBA_CACHE_DIR=/tmp/numba \
    XDG_CACHE_HOME=/tmp/cache
USER 1000
WORKDIR /home/jovyan
CMD ["ogfcloud", "--help"]
