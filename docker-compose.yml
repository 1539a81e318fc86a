# The whole system on one machine, with every port on loopback: docker compose up --build --wait
name: streamrec

x-environment: &environment
  STREAMREC_DATABASE_URL: postgresql://streamrec@postgres/streamrec
  PGPASSWORD: ${POSTGRES_PASSWORD:-streamrec}
  STREAMREC_KAFKA_BROKERS: kafka:19092
  STREAMREC_HTTP__HOST: 0.0.0.0

x-streamrec: &streamrec
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  volumes: [/tmp]
  working_dir: /tmp # the only writable folder, for rejected rows and reports
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *streamrec
  environment:
    <<: *environment
    STREAMREC_HTTP__PROBE_PORT: "8080"
  restart: unless-stopped
  stop_grace_period: 45s
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 3m # kernels are compiled at the first start

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 30s
      timeout: 20s
      start_period: 2m

  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, --shared_buffers=512MB, --max_wal_size=4GB]
    shm_size: 256m
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    environment:
      POSTGRES_USER: streamrec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-streamrec}
    healthcheck:
      # Over TCP, because the image's first-run server already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=streamrec]
      interval: 5s
      start_period: 1m

  migrate:
    <<: *streamrec
    command: [migrate]
    environment: *environment
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}

  worker:
    <<: *service
    command: [worker]
    deploy: {replicas: 2}

  scheduler:
    <<: *service
    command: [scheduler]

  serve:
    <<: *service
    # Inside its container it listens on every address, so it needs a token. Unless given one, it makes one up:
    # docker compose exec serve cat /tmp/token
    entrypoint:
      - sh
      - -ec
      - |
        [ -s /tmp/token ] || python -c 'import secrets; print(secrets.token_urlsafe())' > /tmp/token
        export STREAMREC_HTTP__TOKEN="$${STREAMREC_HTTP__TOKEN:-$$(cat /tmp/token)}"
        exec streamrec "$$@"
      - sh
    command: [serve]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *environment
      STREAMREC_HTTP__TOKEN: ${STREAMREC_HTTP__TOKEN:-}

volumes:
  kafka:
  postgres:
