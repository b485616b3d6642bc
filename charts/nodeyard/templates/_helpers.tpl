{{- define "nodeyard.name" -}}
{{ .Values.fullnameOverride | default "nodeyard" }}
{{- end }}

{{- define "nodeyard.account" -}}
{{ .Values.serviceAccount.name | default (include "nodeyard.name" .) }}
{{- end }}

{{- define "nodeyard.selector" -}}
app.kubernetes.io/name: nodeyard
app.kubernetes.io/instance: {{ include "nodeyard.name" . | quote }}
{{- end }}

{{- define "nodeyard.labels" -}}
{{ include "nodeyard.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Of an object that has the install's name, in its namespace. Ends with the labels, so that more can follow. */}}
{{- define "nodeyard.metadata" -}}
name: {{ include "nodeyard.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeyard.labels" . | nindent 2 }}
{{- end }}

{{- define "nodeyard.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Those that are on, separated by commas. */}}
{{- define "nodeyard.systems" -}}
{{- $on := list }}
{{- range $system, $isOn := .Values.systems }}
{{- if $isOn }}{{ $on = append $on $system }}{{ end }}
{{- end }}
{{- join "," $on | required "systems: at least one has to be on" }}
{{- end }}

{{/*
The CRDs that the systems need, as JSON: `ours` to install, and the names of the `foreign` ones, which exist and belong
to something else. Another project's API is claimed only while its system is on.
*/}}
{{- define "nodeyard.crds" -}}
{{- $systemOf := dict "piraeus.io" "storage" "rig.appstack.io" "pools" "terdut.ryuvia.com" "oncall" }}
{{- $ours := list }}
{{- $foreign := list }}
{{- $documents := .Values.crds.install | ternary (.Files.Get "files/crds.yaml") "" }}
{{- range regexSplit "(?m)^---\\r?$" $documents -1 | rest }}
  {{- $crd := fromYaml . }}
  {{- $name := $crd.metadata.name }}
  {{- $system := get $systemOf $crd.spec.group }}
  {{- if or (not $system) (get $.Values.systems $system) }}
    {{- $live := lookup $crd.apiVersion $crd.kind "" $name }}
    {{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
    {{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live }}
    {{- if or (not $live) (and (eq $release $.Release.Name) (eq $namespace $.Release.Namespace)) }}
      {{- $ours = append $ours $crd }}
    {{- else if not $.Values.crds.adopt }}
      {{- $foreign = append $foreign $name }}
    {{- else if $release }}
      {{- fail (printf "crds.adopt: %s belongs to the release %s in %s, whose uninstall could delete it; take it out of that release, then remove its annotation meta.helm.sh/release-name" $name $release $namespace) }}
    {{- else }}
      {{- $ours = append $ours $crd }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "ours" $ours "foreign" $foreign | toJson }}
{{- end }}
