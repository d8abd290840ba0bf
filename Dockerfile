FROM python:3.14-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless redis-server libgomp1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/slaterank
COPY . .
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --torch-backend cpu --constraints constraints.txt . \
    && useradd --create-home --uid 1000 slaterank \
    && install -d -o slaterank /project

USER slaterank
WORKDIR /project
EXPOSE 8080 8086
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8086/health/ranking')"]
CMD ["slaterank", "serve", "--host", "0.0.0.0"]
