# Built from the repository's root: docker build -f deploy/Dockerfile .
ARG BASE=python:3.11-slim
FROM $BASE
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres]' \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/dataspace
USER 10001:10001
ENV HOME=/tmp DATASPACE_HOME=/var/lib/dataspace XDG_STATE_HOME=/var/lib/dataspace/state
EXPOSE 8000
CMD ["dataspace", "serve", "--host", "0.0.0.0", "--no-login"]
