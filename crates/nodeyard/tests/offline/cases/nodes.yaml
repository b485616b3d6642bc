apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: a
      labels: {example.com/disks: "yes"}
    status:
      nodeInfo: {osImage: Debian GNU/Linux 12 (bookworm)}
  - apiVersion: v1
    kind: Node
    metadata: {name: control}
    spec:
      taints:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
