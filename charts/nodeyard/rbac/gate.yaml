# The gate, which runs with upgrade, storage or pools.
cluster:
  - {apiGroups: [nodeyard.dev], resources: [maintenancepolicies], verbs: [list, watch]}
  - {apiGroups: [nodeyard.dev], resources: [nodemaintenances], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeyard.dev], resources: [maintenancepolicies/status, nodemaintenances/status], verbs: [patch]}
  # Claims, cordons and drains.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # Finding LINSTOR, which is read even while the storage system is off.
  - {apiGroups: [piraeus.io], resources: [linstorclusters, linstorsatellites], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
namespace:
  # LINSTOR's certificate authority.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
  # Guards. `get` finds the Deployment that is to own them.
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, patch, delete]}
