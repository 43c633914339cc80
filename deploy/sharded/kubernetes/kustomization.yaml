# Three shards, each with a standby and its own replicated Postgres, and two routers.
# Needs CloudNativePG, cert-manager and the secret shardq-node: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardq
resources:
  - certificates.yaml
  - init.yaml
  - routers.yaml
  - broker-network.yaml
  - shards/a
  - shards/b
  - shards/c
# One image, named twice so that routers can be upgraded after brokers: see docs/deployment.md.
images:
  - {name: shardq, newName: shardq, newTag: 0.3.0}
  - {name: shardq-router, newName: shardq, newTag: 0.3.0}
configMapGenerator:
  - name: shardq
    files: [cluster.toml]
    # Nodes reload the file, so a change must not restart them.
    options: {disableNameSuffixHash: true}
