- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: linstor-affinity-controller
    labels: &labels {app.kubernetes.io/component: linstor-affinity-controller}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linstor-affinity-controller}
  subjects: [{kind: ServiceAccount, name: linstor-affinity-controller}]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: *metadata
  rules:
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, update, patch, delete]}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: linstor-affinity-controller}
  subjects: [{kind: ServiceAccount, name: linstor-affinity-controller}]

- apiVersion: apps/v1
  kind: Deployment
  metadata: *metadata
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: linstor-affinity-controller}
      spec:
        serviceAccountName: linstor-affinity-controller
        enableServiceLinks: false
        shareProcessNamespace: true
        priorityClassName: system-cluster-critical
        containers:
          - name: linstor-affinity-controller
            image: linstor-affinity-controller
            args:
              - /linstor-affinity-controller
              - --v=$(VERBOSE)
              - --leader-election=$(LEADER_ELECTION)
              - --property-namespace=$(PROPERTY_NAMESPACE)
              - --bind-address=$(BIND_ADDRESS)
              - --metrics-address=$(METRICS_ADDRESS)
            env:
              - {name: VERBOSE, value: "1"}
              - {name: LEADER_ELECTION, value: "true"}
              - {name: PROPERTY_NAMESPACE, value: Aux/topology}
              - {name: BIND_ADDRESS, value: ":8000"}
              - {name: METRICS_ADDRESS, value: ":8081"}
              - {name: LEASE_LOCK_NAME, value: linstor-affinity-controller}
              - {name: LEASE_HOLDER_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            ports:
              - {name: health, containerPort: 8000, protocol: TCP}
              - {name: metrics, containerPort: 8081, protocol: TCP}
            startupProbe: {httpGet: {path: /healthz, port: health}, failureThreshold: 30, periodSeconds: 10}
            livenessProbe: {httpGet: {path: /healthz, port: health}}
            securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
