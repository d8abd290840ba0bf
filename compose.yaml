# Two replicas of one project, with Redis and PostgreSQL. See docs/deployment.md.

x-replica: &replica
  build: .
  image: slaterank
  init: true
  restart: unless-stopped
  stop_grace_period: 60s
  volumes: ["${PROJECT:?the project folder}:/project"]
  depends_on:
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}

x-environment: &environment
  SLATERANK_TOKEN: ${SLATERANK_TOKEN:?the key that clients send}
  SLATERANK_REDIS_URL: redis://:${PASSWORD:?of Redis and PostgreSQL}@redis:6379
  SLATERANK_FEEDBACK_URL: postgresql://slaterank:${PASSWORD}@postgres/slaterank

services:
  one:
    <<: *replica
    environment: {<<: *environment, SLATERANK_REPLICA: one}
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8086:8086"]
  two:
    <<: *replica
    environment: {<<: *environment, SLATERANK_REPLICA: two}
    ports: ["127.0.0.1:8090:8080", "127.0.0.1:8096:8086"]
  redis:
    image: redis:7
    command: [redis-server, --requirepass, "${PASSWORD}", --save, ""]
    restart: unless-stopped
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
  postgres:
    image: postgres:17
    environment: {POSTGRES_USER: slaterank, POSTGRES_PASSWORD: "${PASSWORD}"}
    restart: unless-stopped
    volumes: ["feedback:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, slaterank], interval: 2s}

volumes:
  feedback:
