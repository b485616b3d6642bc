apiVersion: v2
name: nodeyard
description: One Kubernetes operator for the whole life of a node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [nodes, drivers, storage, linstor, harvester]
