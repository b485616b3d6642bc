apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodeyard.account" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeyard.labels" . | nindent 4 }}

{{- /* Each file in rbac/ has the rules of one part: for the whole `cluster`, and for the operator's own `namespace`. */}}
{{- $systems := .Values.systems }}
{{- $wanted := merge (dict "base" true "gate" (or $systems.upgrade $systems.storage $systems.pools) "storage-components" $systems.storage) $systems }}
{{- $parts := dict "extra" (dict "cluster" .Values.extraRules) }}
{{- range $part, $isWanted := $wanted }}
{{- if $isWanted }}
{{- $rules := $.Files.Get (printf "rbac/%s.yaml" $part) | fromYaml }}
{{- with $rules.Error }}{{ fail (printf "rbac/%s.yaml: %s" $part .) }}{{ end }}
{{- $_ := set $parts $part $rules }}
{{- end }}
{{- end }}

{{- range $part, $rules := $parts }}
{{- range $scope, $kind := dict "cluster" "ClusterRole" "namespace" "Role" }}
{{- with get $rules $scope }}
{{- $metadata := dict "name" (printf "%s-%s" (include "nodeyard.name" $) $part) "labels" (include "nodeyard.labels" $ | fromYaml) }}
{{- if eq $scope "namespace" }}{{ $_ := set $metadata "namespace" $.Release.Namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range . }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nodeyard.account" $ | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
