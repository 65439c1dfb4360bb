# It gets no credentials.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assay-scheduler
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: assay, role: scheduler }
  template:
    metadata:
      labels: { app: assay, role: scheduler }
    spec:
      containers:
        - name: scheduler
          image: assay:cpu
          command: [dask, scheduler, --host, $(POD_IP), --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          ports: [{ name: dask, containerPort: 8786 }]
          readinessProbe: { tcpSocket: { port: dask }, periodSeconds: 10 }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: assay-scheduler
spec:
  type: ClusterIP
  selector: { app: assay, role: scheduler }
  ports: [{ name: dask, port: 8786, targetPort: dask }]
