# Three RKE2 workers, each with a blank disk for LINSTOR. The token is in a Secret in the operator's namespace:
#   kubectl -n nodeyard-system create secret generic join --from-file=token=./agent-token
apiVersion: nodeyard.dev/v1alpha1
kind: HarvesterPool
metadata:
  name: workers
spec:
  blueprintRef: {namespace: nodeyard-system, name: ubuntu}
  replicas: 3
  machine:
    cpus: 4
    memory: 8Gi
    disk: 40Gi
    dataDisks:
      - size: 200Gi
  join:
    distribution: rke2
    server: https://rke2.example:9345
    version: v1.34.3+rke2r1
    tokenSecretRef: {name: join, key: token}
  node:
    labels: {example.com/storage: "yes"}
  # LINSTOR's CSI controller, like many system pods, has an emptyDir, and would hold its node.
  drain: {deleteEmptyDir: true}
