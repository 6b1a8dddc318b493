# What the services of the compose files extend. It is not for `up`.

services:
  cpu:
    build: {context: .., target: cpu}
    environment:
      HF_TOKEN:
    volumes:
      - models:/models
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  cuda:
    extends: cpu
    build: {target: cuda}
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

volumes:
  models:
