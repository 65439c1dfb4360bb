# Whoever reaches a Dask port can run code there, so only Assay's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: assay
spec:
  podSelector:
    matchLabels: { app: assay }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: assay }
