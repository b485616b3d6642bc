# Is paged when a pod or a disruption budget of its namespace holds up maintenance. The webhook's URL is kept in the
# operator's namespace, and granted to the team's:
#
#   kubectl -n nodeyard-system create secret generic web-webhook --from-file=url=./url
#   kubectl -n nodeyard-system annotate secret web-webhook nodeyard.dev/allowed-namespaces=default
apiVersion: nodeyard.dev/v1alpha1
kind: OnCallTeam
metadata:
  name: web
  namespace: default
spec:
  # Its allowedTeams must admit this namespace.
  serverRef:
    namespace: nodeyard-system
    name: main
  webhookSecretRef:
    name: web-webhook
    key: url
