cluster:
  - {apiGroups: [nodeyard.dev], resources: [driverupgrades], verbs: [get, list, watch, patch]}
  - {apiGroups: [nodeyard.dev], resources: [driverupgrades/status], verbs: [patch]}
  # Which driver pods are out of date, and restarting them.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  # Which pods use a device.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
