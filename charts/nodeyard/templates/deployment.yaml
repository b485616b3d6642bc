apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodeyard.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "nodeyard.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* The operator uses no driver, and on a cluster of one node it would have nowhere else to go. */}}
      {{- $labels := merge (include "nodeyard.labels" . | fromYaml) (dict "nodeyard.dev/driver-upgrade-drain.skip" "true") }}
      labels:
        {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodeyard.account" . | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nodeyard
          image: {{ include "nodeyard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --systems={{ include "nodeyard.systems" . }}
            - --leader-elect=true
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            - --log-level={{ .Values.logLevel }}
            - --drain-guards={{ .Values.drainGuards.enabled }}
            {{- with .Values.drainGuards.image }}
            - {{ print "--guard-image=" . | quote }}
            {{- end }}
            {{- with .Values.alertmanagers }}
            - {{ join "," . | print "--alertmanager-url=" | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HOSTNAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
            - {name: health, containerPort: 8081, protocol: TCP}
          livenessProbe: {httpGet: {path: /healthz, port: health}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: health}, timeoutSeconds: 5, periodSeconds: 5}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- /* Only preferred, so that both replicas can run while just one node takes pods. */}}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "nodeyard.selector" . | nindent 20 }}
        {{- end }}
      {{- $passed := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- range $field, $value := set $passed "volumes" .Values.extraVolumes }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
{{- /* Nodeyard honours it like any other, and so never evicts the last replica that could give a node back. */}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "nodeyard.metadata" . | nindent 2 }}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nodeyard.selector" . | nindent 6 }}
