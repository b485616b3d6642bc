# A Terdut on-call server that already runs. It is Ready while its key is at hand and it answers.
#
#   kubectl -n nodeyard-system create secret generic terdut --from-file=key=./key
apiVersion: terdut.ryuvia.com/v1alpha1
kind: TerdutServer
metadata:
  name: main
  namespace: nodeyard-system
spec:
  endpoint: http://terdut.oncall.svc:8080
  # Always in the operator's namespace.
  credentialsSecretRef:
    name: terdut
    key: key
  # The namespaces, besides its own, whose OnCallTeams may use it.
  allowedTeams:
    namespaces:
      from: Selector
      selector:
        matchLabels:
          kubernetes.io/metadata.name: default
