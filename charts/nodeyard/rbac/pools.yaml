# Harvester itself is reached with the credential in a Secret.
cluster:
  - {apiGroups: [rig.appstack.io], resources: [harvesterblueprints], verbs: [list, watch]}
  - {apiGroups: [rig.appstack.io], resources: [harvesterblueprints/status], verbs: [patch]}
  - {apiGroups: [nodeyard.dev], resources: [harvesterpools], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeyard.dev], resources: [harvesterpools/status], verbs: [patch]}
  # The Node of a machine that is retired.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  # Whether it holds a local volume.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
