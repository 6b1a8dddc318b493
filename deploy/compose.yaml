# One Weft server on the GPUs of one host. See README.md.
name: weft

services:
  weft:
    build:
      context: ..
      target: cuda
    command: [serve, "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}"]
    environment:
      WEFT_TENSOR_PARALLEL_SIZE: ${RANKS:-1}
      WEFT_API_KEY:
      HF_TOKEN:
    ports:
      - "${LISTEN:-127.0.0.1}:8000:8000"
      - "${LISTEN:-127.0.0.1}:50051:50051"
    volumes:
      - models:/models
    # NCCL uses shared memory between GPUs that lack peer access; Docker's default is 64 MB.
    shm_size: 2gb
    ulimits:
      memlock: -1
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  models:
