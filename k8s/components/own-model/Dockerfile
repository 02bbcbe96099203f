# docker build -t m2a-model:1 -f k8s/components/own-model/Dockerfile FINE_TUNED_FOLDER
FROM busybox:1.37
# The pod's user must read the files, whatever their mode was. The folder is made first, since
# `--chmod` also applies to one that COPY makes, and then nobody could enter it.
WORKDIR /source
COPY --chmod=644 *.json model.safetensors ./
CMD ["sh", "-c", "cp /source/* /model/"]
