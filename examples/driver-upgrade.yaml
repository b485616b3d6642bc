# Rolls every change to the DaemonSet in driver.yaml across its nodes.
apiVersion: nodeyard.dev/v1alpha1
kind: DriverUpgrade
metadata:
  # Also the <d> in the node label nvidia.com/<d>-driver-upgrade-state.
  name: gpu
spec:
  daemonSets:
    namespace: gpu-operator
    selector:
      matchLabels:
        app: nvidia-driver-daemonset
  # NVIDIA's policy, field for field.
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 3
    # Nodes that are NotReady or cordoned for any other reason count too.
    maxUnavailable: 25%
    # Evict only the pods that use a GPU...
    podDeletion:
      timeoutSeconds: 300
    # ...and drain the whole node only if that fails.
    drain:
      enable: true
