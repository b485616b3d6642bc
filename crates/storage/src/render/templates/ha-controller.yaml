- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: ha-controller
    labels: &labels {app.kubernetes.io/component: ha-controller}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: *metadata
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch]}
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, delete]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
    - apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
      verbs: [use]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ha-controller}
  subjects: [{kind: ServiceAccount, name: ha-controller}]

- apiVersion: apps/v1
  kind: DaemonSet
  metadata: *metadata
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata: {labels: *labels}
      spec:
        serviceAccountName: ha-controller
        shareProcessNamespace: true
        priorityClassName: system-cluster-critical
        containers:
          - name: ha-controller
            image: ha-controller
            args: [/agent, --v=1]
            env:
              - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            startupProbe: {httpGet: {path: /healthz, port: 8000}}
            livenessProbe: {httpGet: {path: /healthz, port: 8000}}
            securityContext: {privileged: true, readOnlyRootFilesystem: true}
