# From the repository's root: docker build -f deploy/Dockerfile -t streamrec .
FROM python:3.15-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/streamrec
COPY . /source
ARG EXTRAS=registry
# For older processors: hnswlib would otherwise be compiled for this machine's, and Polars's usual kernels need AVX2.
RUN HNSWLIB_NO_NATIVE=1 /opt/streamrec/bin/pip install --no-cache-dir "/source[${EXTRAS}]" "polars[rtcompat]"

FROM python:3.15-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 libstdc++6 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home streamrec
COPY --from=build /opt/streamrec /opt/streamrec
# numba compiles for the processor that it runs on, so its cache is filled at run time, in the one writable folder.
ENV PATH=/opt/streamrec/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/streamrec
ENTRYPOINT ["streamrec"]
CMD ["--help"]
