# `docker compose up` trains the demo. docs/operations.md explains the SFBD_ variables.

x-service: &service
  init: true
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 20m, max-file: "3"}}
  depends_on:
    setup: {condition: service_completed_successfully}

x-sfbd: &sfbd
  <<: *service
  image: sfbd
  pull_policy: never # It is built here: one of that name in a registry is a stranger's.
  user: ${SFBD_USER:-1000:1000}

# The job, as the trainer and the check before it both see it. A path that is not given is stood in
# for by an empty file, and one that does not exist is an error.
x-job: &job
  <<: *sfbd
  working_dir: /data${SFBD_DATA:+-own} # /data holds the demo.
x-given: &given {type: bind, read_only: true, bind: {create_host_path: false}}
x-data: &data
  <<: *given
  source: ${SFBD_DATA:-/dev/null}
  target: /data-own
  read_only: ${SFBD_DATA_READ_ONLY:-true} # --epsilon records what it spends in the dataset.
x-config: &config {<<: *given, source: "${SFBD_CONFIG:-/dev/null}", target: /config.toml}
x-init: &init {<<: *given, source: "${SFBD_INIT:-/dev/null}", target: /init-model}

x-worker: &worker
  <<: *sfbd
  environment: [OMP_NUM_THREADS]
  volumes:
    - ./deploy/compose:/scripts:ro
    - {<<: *given, source: "${SFBD_EXTRACTOR_WEIGHTS:-/dev/null}", target: /extractor-weights}
    - state:/state:ro
    - worker-secret:/secrets/worker:ro
    - downloads:/downloads
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        from http.client import HTTPConnection as C; c = C("127.0.0.1", 9400); c.request("GET", "/");
        exit(b"\nsfbd_worker_connected 1" not in c.getresponse().read())
    interval: 15s
    start_period: 10m

services:
  # Makes the secrets and the demo's dataset, and checks the job.
  setup:
    <<: *job
    build: .
    restart: "no"
    depends_on: {}
    entrypoint: [python, /scripts/prepare.py]
    command: >-
      --out /runs/run --config /config.toml ${SFBD_INIT:+--init /init-model}
      ${SFBD_OPTIONS:-} ${SFBD_DATASETS:-.}
    volumes:
      - ./deploy/compose:/scripts:ro
      - *data
      - *config
      - *init
      - demo:/data
      - downloads:/downloads
      - runs:/runs:ro
      - state:/state
      - grafana-secret:/secrets/grafana
      - redis-secret:/secrets/redis

  trainer:
    <<: *job
    restart: on-failure:10
    stop_grace_period: 10m # For the checkpoint.
    depends_on:
      setup: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
    # It lingers so that Prometheus sees the last figures.
    command: >-
      trainer --redis redis://redis:6379 --redis-password-file /secrets/redis/password
      --listen 0.0.0.0:50051 --advertise ${SFBD_ADDRESS:-127.0.0.1:50051}
      --worker-file /secrets/worker/worker.json
      --metrics 0.0.0.0:9400 --trusted-network --linger 6 --end-file /state/ended
      --out /runs/run --config /config.toml ${SFBD_INIT:+--init /init-model}
      ${SFBD_OPTIONS:-} ${SFBD_DATASETS:-.}
    environment: [OMP_NUM_THREADS, SFBD_RUN=/runs/run]
    networks: [default, cache]
    ports: ["${SFBD_ADDRESS:-127.0.0.1:50051}:50051"]
    volumes:
      - *data
      - *config
      - *init
      - demo:/data:ro
      - downloads:/downloads
      - runs:/runs
      - state:/state
      - redis-secret:/secrets/redis:ro
      - worker-secret:/secrets/worker
    healthcheck:
      test: [CMD, sfbd, admin, status]
      interval: 15s
      start_period: 10m

  denoiser:
    <<: *worker
    entrypoint: [sh, /scripts/until-end.sh, sfbd, denoiser]
    command: >-
      --connect /secrets/worker/worker.json --address trainer:50051
      --metrics 0.0.0.0:9400 --trusted-network

  evaluator:
    <<: *worker
    entrypoint: [sh, /scripts/until-end.sh, sfbd, evaluator]
    command: >-
      --connect /secrets/worker/worker.json --address trainer:50051
      --metrics 0.0.0.0:9400 --trusted-network
      ${SFBD_EXTRACTOR_WEIGHTS:+--extractor-weights /extractor-weights}

  # It holds denoised private images, so it writes nothing to disk and only the trainer reaches it.
  redis:
    <<: *service
    image: redis:8.8
    user: ${SFBD_USER:-1000:1000}
    entrypoint: [sh, /scripts/until-end.sh, redis-server]
    command: [/secrets/redis/redis.conf, --save, "", --appendonly, "no"]
    networks: [cache]
    volumes:
      - ./deploy/compose:/scripts:ro
      - state:/state:ro
      - redis-secret:/secrets/redis:ro
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli ping | grep -q PONG
      interval: 5s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    user: nobody
    entrypoint: [sh, /scripts/until-end.sh, prometheus]
    command:
      - --config.file=/etc/sfbd/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports: ["127.0.0.1:${SFBD_PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/compose:/scripts:ro
      - ./deploy/prometheus:/etc/sfbd:ro
      - state:/state:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    user: "472"
    depends_on:
      setup: {condition: service_completed_successfully}
      prometheus: {condition: service_started}
    entrypoint: [sh, /scripts/until-end.sh, /run.sh]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/sfbd/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:${SFBD_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/compose:/scripts:ro
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboard.json:/etc/sfbd/dashboard.json:ro
      - state:/state:ro
      - grafana-secret:/secrets/grafana:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 15s
      start_period: 2m

networks:
  cache: {internal: true}

volumes:
  demo:
  downloads:
  runs:
  state:
  grafana:
  prometheus:
  grafana-secret:
  redis-secret:
  worker-secret:
