{{- /* Not in crds/, which Helm never upgrades. Deleting a CRD would delete its resources, and with them the storage pods. */}}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range (include "nodeyard.crds" . | fromJson).ours }}
{{- $_ := set .metadata "annotations" (merge (.metadata.annotations | default dict) $kept) }}
{{- $_ := set .metadata "labels" (dict "app.kubernetes.io/name" "nodeyard") }}
---
{{ toYaml . }}
{{- end }}
