# Its Prefect server is on the pod's loopback: kubectl -n assay port-forward deploy/assay-serve 4200
# To use a server of your own, add PREFECT_API_URL to assay-settings.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assay-serve
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: assay, role: serve }
  template:
    metadata:
      labels: { app: assay, role: serve }
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: serve
          image: assay:cpu
          command: [assay, serve, --cron, "0 2 * * *", --timezone, UTC]
          envFrom:
            - configMapRef: { name: assay-settings }
            - secretRef: { name: assay-access, optional: true }
          resources:
            requests: { cpu: 1, memory: 2Gi }
            limits: { memory: 4Gi }
          volumeMounts: [{ name: state, mountPath: /state }]
      volumes: [{ name: state, persistentVolumeClaim: { claimName: assay-prefect } }]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: assay-prefect
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
