# CPU:  docker build -t m2a:0.1.0 .
# CUDA: docker build -t m2a:0.1.0-cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# PyPI's torch brings its own CUDA libraries, so both start from the same small base.
FROM python:3.11-slim AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/m2a/bin:$PATH
RUN python -m venv /opt/m2a
# Pinned, since the version decides the driver: on PyPI it has CUDA 13.0, which needs driver 580.
RUN pip install --index-url "$TORCH_INDEX" torch==2.14.1 torchvision==0.29.1
WORKDIR /source
COPY pyproject.toml README.md ./
COPY m2a m2a
COPY service service
COPY evaluation evaluation
RUN pip install ".[mqtt,onnx,s3,transformers,video]"

FROM python:3.11-slim
COPY --from=build /opt/m2a /opt/m2a
RUN useradd --uid 10001 --create-home m2a && install -d -o m2a /data
USER 10001
WORKDIR /data
ENV PATH=/opt/m2a/bin:$PATH M2A_HOST=0.0.0.0 M2A_STATE=/data/state HF_HOME=/data/huggingface
ENV M2A_CACHE=/data/cache
# On a GPU, torch would compile a few operations as it meets them, and the image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
# GKE mounts NVIDIA's driver here, and doesn't tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
EXPOSE 8000
CMD ["m2a", "serve"]
