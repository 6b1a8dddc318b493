# compose.workers.yaml without GPUs. See README.md.
name: weft
include: [monitoring/compose.yaml]

services:
  weft:
    extends: {file: compose.workers.yaml, service: weft}

  worker-0:
    extends: {file: compose.workers.yaml, service: worker-0}
    build: {target: cpu}
    command: &join [worker, "--join=weft:50052", --device=cpu, "--threads=${THREADS:-1}"]
    deploy: !reset null

  worker-1:
    extends: {file: compose.workers.yaml, service: worker-1}
    build: {target: cpu}
    command: *join
    deploy: !reset null

  namespaces:
    extends: {file: compose.workers.yaml, service: namespaces}

volumes:
  models:
