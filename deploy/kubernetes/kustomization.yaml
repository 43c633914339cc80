# Two replicas of `shardq serve` on a Postgres of yours, and workers that scale with their queue.
# Needs cert-manager, KEDA and two secrets: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardq
resources:
  - certificates.yaml
  - serve.yaml
  # Without this one, KEDA is not needed.
  - workers.yaml
images:
  - {name: shardq, newName: shardq, newTag: 0.3.0}
