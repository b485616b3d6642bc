- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: linstor-csi-controller
    labels: &labels {app.kubernetes.io/component: linstor-csi-controller}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
    - apiGroups: [storage.k8s.io]
      resources: [csistoragecapacities]
      verbs: [get, list, watch, create, update, patch, delete]
    - {apiGroups: [""], resources: [pods], verbs: [get]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linstor-csi-controller}
  subjects: [{kind: ServiceAccount, name: linstor-csi-controller}]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: linstor-csi-controller}
  rules:
    - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
    - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
    - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create, update, patch]}
    - {apiGroups: [""], resources: [nodes, pods], verbs: &read [get, list, watch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list]}
    - {apiGroups: [""], resources: [services], verbs: [get, update]}
    - apiGroups: [""]
      resources: [configmaps]
      resourceNames: [linstor-csi-nfs-server-reactor-config]
      verbs: [get, update]
    - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: *read}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
    - {apiGroups: &snapshot [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: *read}
    - {apiGroups: *snapshot, resources: [volumesnapshots], verbs: [get, list]}
    - {apiGroups: *snapshot, resources: [volumesnapshotcontents], verbs: [get, list, watch, update, patch]}
    - {apiGroups: *snapshot, resources: [volumesnapshotcontents/status], verbs: [update, patch]}
    - {apiGroups: &group [groupsnapshot.storage.k8s.io], resources: [volumegroupsnapshotclasses], verbs: *read}
    - {apiGroups: *group, resources: [volumegroupsnapshotcontents], verbs: [get, list, watch, update, patch]}
    - {apiGroups: *group, resources: [volumegroupsnapshotcontents/status], verbs: [update, patch]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: linstor-csi-controller}
  subjects: [{kind: ServiceAccount, name: linstor-csi-controller}]

- apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  metadata: {name: linstor.csi.linbit.com}
  spec:
    attachRequired: true
    podInfoOnMount: true
    storageCapacity: true
    seLinuxMount: true
    requiresRepublish: false
    fsGroupPolicy: ReadWriteOnceWithFSType
    volumeLifecycleModes: [Persistent]

# Flags take their values from the environment, which a patch can change one entry at a time.
- apiVersion: apps/v1
  kind: Deployment
  metadata: *metadata
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: linstor-csi}
      spec:
        serviceAccountName: linstor-csi-controller
        enableServiceLinks: false
        shareProcessNamespace: true
        priorityClassName: system-node-critical
        initContainers:
          - name: linstor-wait-api-online
            image: linstor-csi
            command: [/linstor-wait-until, api-online]
            securityContext: &locked {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
        containers:
          - name: linstor-csi
            image: linstor-csi
            <<: &on-socket
              securityContext: *locked
              volumeMounts: [{name: socket-dir, mountPath: /csi}]
            args:
              - --csi-endpoint=unix://$(ADDRESS)
              - --property-namespace=$(PROPERTY_NAMESPACE)
              - --label-by-storage-pool=$(LABEL_BY_STORAGE_POOL)
              - --enable-rwx=$(ENABLE_RWX)
              - --enable-consistency-groups=$(ENABLE_CONSISTENCY_GROUPS)
              - --nfs-reactor-config-map-name=$(NFS_REACTOR_CONFIG_MAP_NAME)
            env:
              - &address {name: ADDRESS, value: /csi/csi.sock}
              - {name: PROPERTY_NAMESPACE, value: Aux/topology}
              - {name: LABEL_BY_STORAGE_POOL, value: "false"}
              - {name: ENABLE_RWX, value: "true"}
              - {name: ENABLE_CONSISTENCY_GROUPS, value: "true"}
              - {name: NFS_REACTOR_CONFIG_MAP_NAME, value: linstor-csi-nfs-server-reactor-config}
            ports: [{name: healthz, containerPort: 9808, protocol: TCP}]
            livenessProbe: {httpGet: {path: /healthz, port: healthz}, initialDelaySeconds: 5, timeoutSeconds: 5}
          # Each sidecar with a port also gets the flags, environment and probe of `complete_sidecar`.
          - name: csi-attacher
            image: csi-attacher
            <<: *on-socket
            args: [--worker-threads=$(WORKER_THREADS)]
            ports: [{containerPort: 9809, protocol: TCP}]
          - name: csi-livenessprobe
            image: csi-livenessprobe
            <<: *on-socket
            args: [--csi-address=$(ADDRESS)]
            env: [*address]
          - name: csi-provisioner
            image: csi-provisioner
            <<: *on-socket
            args:
              - --worker-threads=$(WORKER_THREADS)
              - --default-fstype=$(DEFAULT_FS_TYPE)
              - --enable-capacity=$(ENABLE_CAPACITY)
              - --extra-create-metadata=$(EXTRA_CREATE_METADATA)
              - --capacity-ownerref-level=$(CAPACITY_OWNERREF_LEVEL)
            env:
              - {name: DEFAULT_FS_TYPE, value: ext4}
              - {name: ENABLE_CAPACITY, value: "true"}
              - {name: EXTRA_CREATE_METADATA, value: "true"}
              - {name: CAPACITY_OWNERREF_LEVEL, value: "2"}
              - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            ports: [{containerPort: 9810, protocol: TCP}]
          - name: csi-snapshotter
            image: csi-snapshotter
            <<: *on-socket
            args:
              - --worker-threads=$(WORKER_THREADS)
              - --feature-gates=CSIVolumeGroupSnapshot=$(FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT),$(FEATURE_GATES)
            env:
              - {name: FEATURE_GATE_CSI_VOLUME_GROUP_SNAPSHOT, value: "true"}
              - {name: FEATURE_GATES, value: ""}
            ports: [{containerPort: 9811, protocol: TCP}]
          - name: csi-resizer
            image: csi-resizer
            <<: *on-socket
            args:
              - --workers=$(WORKER_THREADS)
              - --handle-volume-inuse-error=$(HANDLE_VOLUME_INUSE_ERROR)
            env:
              - {name: HANDLE_VOLUME_INUSE_ERROR, value: "false"}
            ports: [{containerPort: 9812, protocol: TCP}]
          - name: csi-health-monitor
            image: csi-external-health-monitor-controller
            <<: *on-socket
            args: [--worker-threads=$(WORKER_THREADS)]
            ports: [{containerPort: 9813, protocol: TCP}]
        volumes:
          - {name: socket-dir, emptyDir: {}}
