# Weft servers whose GPUs are each on one node. See ../README.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft
spec:
  replicas: 2
  # As long as the start-up probe allows.
  progressDeadlineSeconds: 1860
  strategy:
    # An update needs no spare GPUs.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: weft
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft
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
        - name: weft
          image: weft:cuda
          args:
            - serve
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --device=cuda
            - --tp=2
            - --shutdown-timeout=30
          env:
            - name: WEFT_API_KEY
              valueFrom:
                secretKeyRef: {name: weft, key: api-key, optional: true}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: weft, key: hf-token, optional: true}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 2}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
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
  name: weft
spec:
  selector:
    app.kubernetes.io/name: weft
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weft
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: weft
