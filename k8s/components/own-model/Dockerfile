# docker build -t m2a-model:1 -f k8s/components/own-model/Dockerfile FINE_TUNED_FOLDER
FROM busybox:1.37
COPY --chmod=644 config.json model.safetensors /source/
CMD ["cp", "/source/config.json", "/source/model.safetensors", "/model/"]
