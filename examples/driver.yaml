# A stand-in for the DaemonSet that NVIDIA's GPU Operator makes. If you run that operator, you have the real one.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-operator
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-driver-daemonset
  namespace: gpu-operator
  labels:
    app: nvidia-driver-daemonset
spec:
  # Kubernetes leaves old pods alone, so that Nodeyard can clear each node before it replaces the driver.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app: nvidia-driver-daemonset
  template:
    metadata:
      labels:
        app: nvidia-driver-daemonset
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      containers:
        - name: driver
          image: example.com/gpu-driver:570
