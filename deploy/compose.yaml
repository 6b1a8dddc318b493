# One Weft server on the GPUs of one host. See README.md.
name: weft
include: [monitoring/compose.yaml]

services:
  weft:
    extends: {file: common.yaml, service: cuda}
    command:
      - serve
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      - --device=cuda
      - --tp=${RANKS:-1}
      - --dp=${REPLICAS:-1}
    environment:
      WEFT_API_KEY:
    ports:
      - "${LISTEN:-127.0.0.1}:8000:8000"
      - "${LISTEN:-127.0.0.1}:50051:50051"
    init: true
    # Longer than --shutdown-timeout, for which open requests may drain.
    stop_grace_period: 45s
    # NCCL uses shared memory between GPUs that lack peer access; Docker's default is 64 MB.
    shm_size: 2gb

volumes:
  models:
