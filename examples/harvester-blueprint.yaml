# Where on Harvester nodes are made. It is Ready while the namespace, image and network are all usable.
#
# The credential is found by its label and its kubeconfig's server:
#   kubectl -n nodeyard-system create secret generic harvester --from-file=kubeconfig=./harvester.yaml
#   kubectl -n nodeyard-system label secret harvester nodeyard.dev/harvester-credential=true
apiVersion: rig.appstack.io/v1alpha1
kind: HarvesterBlueprint
metadata:
  name: ubuntu
  namespace: nodeyard-system
spec:
  harvesterUrl: https://harvester.example.com:6443
  vmNamespace: nodes
  # A name or a display name; without a namespace, it is looked for in vmNamespace.
  imageName: harvester-public/ubuntu-24.04
  networkName: vlan-10
  sshUser: ubuntu
