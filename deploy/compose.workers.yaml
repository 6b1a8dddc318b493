# A front-end, and a container for each of two GPU workers, on one host. See README.md.
name: weft
include: [monitoring/compose.yaml]

x-model: &model ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
x-token: &token ${WEFT_JOIN_TOKEN:?set it to a long random secret}

x-worker: &worker
  extends: {file: common.yaml, service: cuda}
  environment:
    WEFT_MODEL: *model
    WEFT_JOIN_TOKEN: *token
  pid: service:namespaces
  ipc: service:namespaces
  network_mode: service:namespaces
  healthcheck: {disable: true}

services:
  weft:
    extends: {file: common.yaml, service: cpu}
    command: [serve, *model, --tp=2, --worker-port=50052]
    environment:
      WEFT_JOIN_TOKEN: *token
      WEFT_API_KEY:
    ports:
      - "${LISTEN:-127.0.0.1}:8000:8000"
      - "${LISTEN:-127.0.0.1}:50051:50051"
    init: true
    # Longer than --shutdown-timeout, for which open requests may drain.
    stop_grace_period: 45s
    # So that it stops first, and drains while they still run.
    depends_on: [worker-0, worker-1]

  worker-0:
    <<: *worker
    command: [worker, "--join=weft:50052", --gpus=0]

  worker-1:
    <<: *worker
    command: [worker, "--join=weft:50052", --gpus=1]

  # Workers reach each other's memory through namespaces that they share. This container holds
  # those, so that any other can restart alone.
  namespaces:
    extends: {file: common.yaml, service: cpu}
    entrypoint: [sleep, infinity]
    init: true
    ipc: shareable
    shm_size: 2gb
    healthcheck: {disable: true}

volumes:
  models:
