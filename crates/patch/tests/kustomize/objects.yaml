apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
  labels: {tier: node, app: agent}
  finalizers: [example.com/a, example.com/b]
spec:
  template:
    metadata:
      annotations: {owner: storage}
    spec:
      hostIPC: true
      tolerations:
        - {key: a, operator: Exists}
        - {key: b, operator: Exists}
      initContainers:
        - {name: a, image: loader}
        - {name: b, image: guard, args: [one, two]}
      containers:
        - name: a
          image: agent
          args: [start]
          env:
            - {name: A, value: "1"}
            - {name: B, value: "true"}
            - name: C
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {containerPort: 1, protocol: TCP, name: api}
            - {containerPort: 2, protocol: TCP}
            - {containerPort: 2, protocol: UDP}
          securityContext:
            privileged: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {mountPath: /a, name: a}
            - {mountPath: /b, name: b, readOnly: true}
        - name: b
          image: sidecar
          ports:
            - {containerPort: 1}
            - {containerPort: 2}
        - {name: c, image: sidecar}
      volumes:
        - name: a
          hostPath: {path: /a, type: Directory}
        - {name: b, emptyDir: {}}
        - name: c
          configMap: {name: config, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: api
  labels: {tier: control}
  annotations: {owner: storage}
spec:
  ports:
    - {port: 1, protocol: TCP, name: api}
    - {port: 2, protocol: TCP, name: secure}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agent}
data: {a: "1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agent}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: example.com/v1
kind: Custom
metadata: {name: custom}
spec:
  properties:
    - {name: a, value: one}
    - {name: b, value: two}
