# Runs a LINSTOR satellite on one node, and registers the node and its pool with a controller that runs elsewhere.
apiVersion: piraeus.io/v1
kind: LinstorSatellite
metadata:
  # The node's name.
  name: node-01
spec:
  clusterRef:
    name: linstorcluster
    externalController:
      url: http://linstor.example.com:3370
  storagePools:
    - name: fast
      lvmThinPool: {}
      # Formatted only if it is blank. A device with a file system, partition table or any other signature is refused.
      source:
        hostDevices:
          - /dev/vdb
  properties:
    - name: Aux/zone
      valueFrom:
        nodeFieldRef: metadata.labels['topology.kubernetes.io/zone']
---
# The satellite's pod runs as this account, in the operator's namespace. A LinstorCluster would make it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: satellite
  namespace: nodeyard-system
