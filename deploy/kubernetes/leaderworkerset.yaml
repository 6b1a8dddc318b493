# One model over 2 nodes of 2 GPUs. The leader is the front-end, and has no GPU. See ../README.md.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: weft-group
spec:
  replicas: 1
  # The leader is ready only once the workers have joined it.
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: 3
    # The front-end holds the open requests, so it must outlive a lost worker.
    restartPolicy: None

    leaderTemplate:
      metadata:
        labels:
          app.kubernetes.io/name: weft-group
          app.kubernetes.io/component: front-end
      spec:
        # The preStop hook, then --shutdown-timeout, then time to exit.
        terminationGracePeriodSeconds: 45
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        automountServiceAccountToken: false
        # A Service named weft would otherwise set WEFT_PORT.
        enableServiceLinks: false
        containers:
          - name: front-end
            image: weft:cpu
            args:
              - serve
              - HuggingFaceTB/SmolLM2-135M-Instruct
              - --tp=4
              - --worker-port=50052
              - --shutdown-timeout=30
              # Time for a lost worker's pod to be placed again and to fetch the model.
              - --rejoin-timeout=900
            env:
              - name: WEFT_JOIN_TOKEN
                valueFrom:
                  secretKeyRef: {name: weft, key: join-token}
              - name: WEFT_API_KEY
                valueFrom:
                  secretKeyRef: {name: weft, key: api-key, optional: true}
              - name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: weft, key: hf-token, optional: true}
            resources:
              requests: {cpu: "2", memory: 4Gi}
            ports:
              - {name: http, containerPort: 8000}
              - {name: grpc, containerPort: 50051}
              - {name: workers, containerPort: 50052}
            # 30 minutes to download and load the model.
            startupProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 5
              timeoutSeconds: 3
              failureThreshold: 360
            readinessProbe:
              httpGet: {path: /health, port: http}
              periodSeconds: 2
              timeoutSeconds: 2
              failureThreshold: 1
            # Not /health, which fails while Weft restarts its ranks and still holds their requests.
            livenessProbe:
              httpGet: {path: /metrics, port: http}
              periodSeconds: 10
              timeoutSeconds: 5
              failureThreshold: 6
            lifecycle:
              # New requests go on arriving until the Service has dropped the pod.
              preStop:
                exec: {command: [sleep, "5"]}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: models, mountPath: /models}
        volumes:
          - {name: models, emptyDir: {}}

    workerTemplate:
      metadata:
        labels:
          app.kubernetes.io/name: weft-group
          app.kubernetes.io/component: worker
      spec:
        terminationGracePeriodSeconds: 45
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          seccompProfile: {type: RuntimeDefault}
        automountServiceAccountToken: false
        enableServiceLinks: false
        containers:
          # No probes: the front-end watches its ranks.
          - name: worker
            image: weft:cuda
            args:
              - worker
              - --join=$(LWS_LEADER_ADDRESS):50052
              - --model=HuggingFaceTB/SmolLM2-135M-Instruct
              - --gpus=0,1
            env:
              - name: WEFT_JOIN_TOKEN
                valueFrom:
                  secretKeyRef: {name: weft, key: join-token}
              - name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: weft, key: hf-token, optional: true}
            resources:
              requests: {cpu: "2", memory: 16Gi}
              limits: {nvidia.com/gpu: 2}
            lifecycle:
              # The ranks keep working while the front-end drains.
              preStop:
                exec: {command: [sleep, "35"]}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: models, mountPath: /models}
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: models, emptyDir: {}}
          # NCCL uses shared memory between GPUs that lack peer access.
          - name: shm
            emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  # The controller takes the name weft-group for a headless Service.
  name: weft-group-api
spec:
  selector:
    app.kubernetes.io/name: weft-group
    app.kubernetes.io/component: front-end
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
