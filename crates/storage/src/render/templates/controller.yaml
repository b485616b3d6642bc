- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: linstor-controller
    labels: &labels {app.kubernetes.io/component: linstor-controller}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: &all [get, list, watch, create, update, patch, delete]}
    # The database is backed up to Secrets before a migration.
    - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linstor-controller}
  subjects: [{kind: ServiceAccount, name: linstor-controller}]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: *metadata
  rules:
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: *all}
    - apiGroups: [internal.linstor.linbit.com]
      resources: ["*"]
      verbs: [get, list, watch, create, update, patch, delete, deletecollection]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: linstor-controller}
  subjects: [{kind: ServiceAccount, name: linstor-controller}]

- apiVersion: v1
  kind: ConfigMap
  metadata: {name: linstor-controller-config, labels: *labels}
  data:
    linstor.toml: |
      [db]
      connection_url = "k8s"

- apiVersion: v1
  kind: Service
  metadata: *metadata
  spec:
    selector: *labels
    ipFamilyPolicy: PreferDualStack
    ports:
      - {name: api, port: 3370, protocol: TCP}

- apiVersion: apps/v1
  kind: Deployment
  metadata: *metadata
  spec:
    strategy: {type: Recreate}
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: linstor-controller}
      spec:
        serviceAccountName: linstor-controller
        enableServiceLinks: false
        shareProcessNamespace: true
        priorityClassName: system-node-critical
        # Nothing can be provisioned without the controller, so it leaves a dead node after 30 s, not five minutes.
        tolerations:
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        initContainers:
          - name: run-migration
            image: linstor-controller
            args: [runMigration]
            env:
              - &election {name: K8S_AWAIT_ELECTION_ENABLED, value: "1"}
              - &election-name {name: K8S_AWAIT_ELECTION_NAME, value: linstor-controller}
              - &lock-name {name: K8S_AWAIT_ELECTION_LOCK_NAME, value: linstor-controller}
              - &lock-namespace
                name: K8S_AWAIT_ELECTION_LOCK_NAMESPACE
                valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
              - &identity {name: K8S_AWAIT_ELECTION_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            securityContext: &locked {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
            volumeMounts:
              - {name: migration, mountPath: /run/migration}
              - {name: etc-linstor, mountPath: /etc/linstor, readOnly: true}
              - {name: tmp, mountPath: /tmp}
        containers:
          - name: linstor-controller
            image: linstor-controller
            args: [startController]
            env:
              - {name: JAVA_OPTS, value: -Djdk.tls.acknowledgeCloseNotify=true}
              - *election
              - *election-name
              - *lock-name
              - *lock-namespace
              - *identity
            ports:
              - {name: api, containerPort: 3370, protocol: TCP}
            startupProbe: {httpGet: {path: /health, port: api}, failureThreshold: 30, periodSeconds: 10}
            livenessProbe: {httpGet: {path: /health, port: api}}
            securityContext: *locked
            volumeMounts:
              - {name: var-log-linstor-controller, mountPath: /var/log/linstor-controller}
              - {name: etc-linstor, mountPath: /etc/linstor, readOnly: true}
              - {name: tmp, mountPath: /tmp}
        volumes:
          - {name: etc-linstor, configMap: {name: linstor-controller-config}}
          - {name: var-log-linstor-controller, emptyDir: {}}
          - {name: tmp, emptyDir: {}}
          - {name: migration, emptyDir: {}}
