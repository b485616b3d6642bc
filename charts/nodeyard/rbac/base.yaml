# What every install needs.
cluster:
  # An event is stored in the namespace of the object that it is about.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
namespace:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodeyard], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
