# The server and its workers. Agents run on the GPU hosts themselves.
FROM python:3.11-slim-bookworm

# LightGBM needs the system's OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[server]' \
    && useradd --system --create-home gputide \
    && install --directory --owner gputide --mode 700 /data

USER gputide
ENV GPUTIDE_DATA_DIR=/data PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 8000
CMD ["gputide", "server", "--host", "0.0.0.0"]
