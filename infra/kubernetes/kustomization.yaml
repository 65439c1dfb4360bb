# kubectl create namespace assay
# kubectl -n assay create secret generic assay-access --from-env-file=FILE     (AWS_* and ASSAY_WEBHOOK)
# kubectl apply -k infra/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: assay
resources: [scheduler.yaml, workers.yaml, serve.yaml, network.yaml]

# Set newName to where you pushed the two images.
images:
  - name: assay
    newName: assay

configMapGenerator:
  - name: assay-settings
    literals:
      - ASSAY_SOURCE=s3://models
      - ASSAY_STORE=s3://assay/store
      - ASSAY_SCHEDULER=tcp://assay-scheduler:8786
      - ASSAY_DEVICE=cuda
      - ASSAY_WORKER_WAIT=600
      - ASSAY_CACHE_SIZE=40GB

patches:
  - path: hardening.yaml
    target: { kind: Deployment }
