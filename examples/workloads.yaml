# Uses a GPU, so it is evicted before a node's driver is replaced.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
  namespace: default
spec:
  replicas: 12
  selector:
    matchLabels:
      app: inference
  template:
    metadata:
      labels:
        app: inference
    spec:
      containers:
        - name: server
          image: example.com/inference:1
          resources:
            limits:
              nvidia.com/gpu: 1
---
# A node whose pods this budget cannot spare waits, and the DriverUpgrade's status names the pod and the budget.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: inference
  namespace: default
spec:
  maxUnavailable: 3
  selector:
    matchLabels:
      app: inference
---
# Uses no GPU, so it keeps running throughout.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: default
spec:
  replicas: 12
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: server
          image: example.com/web:1
