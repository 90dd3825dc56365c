# One image for every part. From the repository's root:
#   docker build -f deploy/Dockerfile -t cgsweep .
# PyTorch's wheels bring their CUDA libraries, so the host needs only NVIDIA's driver and toolkit.
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget, and torch.compile calls g++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /source/
COPY search_spaces /source/search_spaces
COPY cgsweep /source/cgsweep
# No virtual environment: KubeRay runs `ray` in a login shell, which resets the PATH.
RUN pip install --no-cache-dir '/source[cluster]'
COPY deploy/start.sh /usr/local/bin/cgsweep-start

# A new Docker volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 cgsweep \
    && install -d -o cgsweep -g cgsweep /data /shared /artifacts
USER 1000:1000
WORKDIR /home/cgsweep
ENV HOME=/home/cgsweep \
    CGSWEEP_HOME=/home/cgsweep/workspace \
    CGSWEEP_NODE_CACHE=/home/cgsweep/cache \
    CGSWEEP_DATA=/data \
    HF_HOME=/shared/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["cgsweep-start", "api"]
