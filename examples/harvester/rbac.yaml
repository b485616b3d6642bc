# For the Harvester cluster, in the namespace that the VMs go in: all that Nodeyard needs there.
#   kubectl --namespace nodes apply -f examples/harvester/rbac.yaml
# An image or network in another namespace needs its rule there; everyone may read the images in harvester-public.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeyard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeyard
rules:
  - {apiGroups: [harvesterhci.io], resources: [virtualmachineimages], verbs: [get, list]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list, watch]}
  - {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeyard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeyard}
subjects:
  - {kind: ServiceAccount, name: nodeyard}
