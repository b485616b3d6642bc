# Storage for the nodes of harvester-pool.yaml: a satellite on each, and a thin pool on its data disk.
apiVersion: piraeus.io/v1
kind: LinstorCluster
metadata:
  name: workers
spec:
  nodeSelector: {example.com/storage: "yes"}
  externalController:
    url: http://linstor.example.com:3370
---
apiVersion: piraeus.io/v1
kind: LinstorSatelliteConfiguration
metadata:
  name: workers
spec:
  nodeSelector: {nodeyard.dev/pool: workers}
  storagePools:
    - name: thin
      lvmThinPool: {}
      source:
        hostDevices:
          - /dev/disk/by-id/virtio-disk-1
  properties:
    # With replicasOnDifferent: harvester-host in a storage class, no host gets two replicas of a volume.
    - name: Aux/harvester-host
      valueFrom:
        nodeFieldRef: metadata.labels['nodeyard.dev/harvester-host']
