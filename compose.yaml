# The site, a worker for each queue, PostgreSQL and Redis. See docs/deployment.md.
name: matinee

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-matinee: &matinee
  <<: *service
  build: .
  init: true
  networks: [default, private]
  group_add: ["${MATINEE_LIBRARY_GID:-1000}"]
  environment:
    # The password is apart from the URL, so that it needs no escaping.
    DATABASE_URL: postgres://matinee@postgres:5432/matinee
    PGPASSWORD: &password ${MATINEE_DATABASE_PASSWORD:?choose a password, and put it in .env}
    CELERY_BROKER_URL: redis://redis:6379/0
    MATINEE_ALLOWED_HOSTS: ${MATINEE_ALLOWED_HOSTS:-}
    MATINEE_CLEAN_COPY_DIR: ${MATINEE_CLEAN_COPY_DIR:-}
    MATINEE_HTTPS: ${MATINEE_HTTPS:-}
    MATINEE_LIBRARY_ROOTS: ${MATINEE_LIBRARY_ROOTS:-${MATINEE_LIBRARY}}
    MATINEE_REQUIRE_SIGN_IN: ${MATINEE_REQUIRE_SIGN_IN:-}
    MATINEE_RESCAN_MINUTES: ${MATINEE_RESCAN_MINUTES:-}
    MATINEE_THREADS: ${MATINEE_THREADS:-}
    MATINEE_TRUSTED_PROXIES: ${MATINEE_TRUSTED_PROXIES:-}
    MATINEE_WHISPER: ${MATINEE_WHISPER:-}
  volumes:
    - data:/data
    - cache:/cache
    # At the same path as on the host, so that a backup from outside the containers finds its files.
    - type: bind
      source: &library ${MATINEE_LIBRARY:?give the absolute path of your films in .env}
      target: *library
      read_only: true
      bind:
        create_host_path: false
    # Writable. Compose has no optional mounts, so without the variable an empty volume is mounted instead.
    - ${MATINEE_CLEAN_COPY_DIR:-unused}:${MATINEE_CLEAN_COPY_DIR:-/unused}

x-worker: &worker
  <<: *matinee
  depends_on:
    web: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  web:
    <<: *matinee
    command: [serve, --no-workers, --host, 0.0.0.0, *library]
    ports: ["${MATINEE_PUBLISH:-127.0.0.1:8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/health/')"]
      interval: 15s
      timeout: 15s
      # An upgrade backs the database up before the site answers.
      start_period: 10m

  text:
    <<: *worker
    command: [worker, --queues, text]

  video:
    <<: *worker
    command: [worker, --queues, video, --concurrency, "${MATINEE_VIDEO_PROCESSES:-1}"]

  postgres:
    <<: *service
    # Another major version cannot open the existing volume.
    image: postgres:17
    user: postgres
    networks: [private]
    environment:
      POSTGRES_USER: matinee
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=matinee]
      interval: 5s
      start_period: 1m

  # It holds nothing worth keeping: a message only wakes a worker.
  redis:
    <<: *service
    image: redis:8
    user: redis
    networks: [private]
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

networks:
  private:
    internal: true

volumes:
  data:
  cache:
  database:
  unused:
