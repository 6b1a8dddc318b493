# One Weft server on the CPU. See README.md.
name: weft
include: [monitoring/compose.yaml]

services:
  weft:
    extends: {file: common.yaml, service: cpu}
    command:
      - serve
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      - --device=cpu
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

volumes:
  models:
