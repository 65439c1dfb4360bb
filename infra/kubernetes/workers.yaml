# A worker takes its slots and its memory from its container's limits, and keeps its models inside them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assay-cpu-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: assay, role: cpu-worker }
  template:
    metadata:
      labels: { app: assay, role: cpu-worker }
    spec:
      containers:
        - name: worker
          image: assay:cpu
          command: [assay, worker, --device, cpu, --host, $(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          envFrom:
            - configMapRef: { name: assay-settings }
            - secretRef: { name: assay-access, optional: true }
          resources:
            limits: { cpu: 4, memory: 16Gi }
          volumeMounts: [{ name: cache, mountPath: /tmp }]
      volumes: [{ name: cache, emptyDir: { sizeLimit: 100Gi } }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assay-gpu-worker
spec:
  replicas: 1
  selector:
    matchLabels: { app: assay, role: gpu-worker }
  template:
    metadata:
      labels: { app: assay, role: gpu-worker }
    spec:
      containers:
        - name: worker
          image: assay:cuda
          command: [assay, worker, --device, cuda, --host, $(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          envFrom:
            - configMapRef: { name: assay-settings }
            - secretRef: { name: assay-access, optional: true }
          resources:
            limits: { cpu: 4, memory: 32Gi, nvidia.com/gpu: 1 }
          volumeMounts: [{ name: cache, mountPath: /tmp }]
      volumes: [{ name: cache, emptyDir: { sizeLimit: 100Gi } }]
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
