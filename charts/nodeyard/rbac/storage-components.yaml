# Nodeyard uses none of these. It grants them to LINSTOR's components, and Kubernetes lets an account grant only what it
# holds. The other way is the verb `escalate`, with which it could grant anything.
cluster:
  # linstor-controller, whose database is in CRDs.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: &all [get, list, watch, create, update, patch, delete]
  - apiGroups: [internal.linstor.linbit.com]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # linstor-csi-controller and linstor-affinity-controller.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: *all}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create, update, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list]}
  - {apiGroups: [""], resources: [services], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [linstor-csi-nfs-server-reactor-config], verbs: [get, update]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: &read [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: &snapshot [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: *read}
  - {apiGroups: *snapshot, resources: [volumesnapshots], verbs: [get, list]}
  - {apiGroups: *snapshot, resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
  - {apiGroups: *snapshot, resources: [volumesnapshotcontents/status], verbs: [update, patch]}
  - {apiGroups: &group [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: *read}
  - {apiGroups: *group, resources: [volumegroupsnapshotcontents], verbs: [get, list, watch, update, patch]}
  - {apiGroups: *group, resources: [volumegroupsnapshotcontents/status], verbs: [update, patch]}
  # ha-controller.
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [update]}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
namespace:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *all}
  - {apiGroups: [""], resources: [secrets], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: *all}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices, endpointslices/restricted], verbs: [create, delete]}
