- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: linstor-csi-nfs-server
    labels: &labels {app.kubernetes.io/component: linstor-csi-nfs-server}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules:
    - {apiGroups: [discovery.k8s.io], resources: [endpointslices, endpointslices/restricted], verbs: [create, delete]}
    - apiGroups: [""]
      resources: [configmaps]
      resourceNames: [linstor-csi-nfs-server-reactor-config]
      verbs: [get, list, watch]
    - apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
      verbs: [use]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linstor-csi-nfs-server}
  subjects: [{kind: ServiceAccount, name: linstor-csi-nfs-server}]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: *metadata
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: *metadata
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: linstor-csi-nfs-server}
  subjects: [{kind: ServiceAccount, name: linstor-csi-nfs-server}]

# The CSI controller writes the keys.
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: linstor-csi-nfs-server-reactor-config, labels: *labels}

- apiVersion: v1
  kind: ConfigMap
  metadata: {name: linstor-csi-nfs-server-templates, labels: *labels}
  data:
    default-config.tmpl: |
      NFS_Core_Param {
        Protocols = 4;
        NFS_Protocols = 4;
        NFS_Port = {{ .Port }};
        Dbus_Name_Prefix = "{{ .DbusPrefix }}";
        fsid_device = true;
        Enable_NLM = false;
        Enable_RQUOTA = false;
        Enable_UDP = false;
        Enable_Metrics = false;
      }
      NFS_KRB5 {
        Active_krb5 = false;
        CCacheDir = "/var/run/ganesha/{{ .Resource }}";
      }
      NFSV4 {
        Server_Scope = "{{ .Resource }}";
        RecoveryBackend = fs_ng;
        RecoveryRoot = "/var/lib/nfs/ganesha/{{ .Resource }}";
        Grace_Period = 60;
      }
      EXPORT {
        Export_Id = {{ .ExportID }};
        Path = "/srv/exports/{{ .Resource }}";
        Pseudo = "/{{ .Resource }}";
        Access_Type = RW;
        SecType = sys;
        Squash = {{ .Squash }};
        FSAL {
          Name = VFS;
        }
      }

# No selector: the CSI controller adds a port for each volume, and the pod that serves it makes the EndpointSlice.
- apiVersion: v1
  kind: Service
  metadata:
    name: linstor-csi-nfs
    labels: {app.kubernetes.io/component: linstor-csi-nfs}
  spec:
    ports:
      - {name: metrics, port: 999, protocol: TCP}

- apiVersion: apps/v1
  kind: DaemonSet
  metadata: *metadata
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: nfs-server}
      spec:
        serviceAccountName: linstor-csi-nfs-server
        enableServiceLinks: false
        # systemd must be process 1.
        shareProcessNamespace: false
        initContainers:
          - name: linstor-wait-node-online
            image: linstor-csi
            command: [/linstor-wait-until, satellite-online, $(NODE_NAME)]
            env:
              - &node {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        containers:
          - name: nfs-server
            image: nfs-server
            tty: true
            env:
              - {name: container, value: kubernetes}
              - {name: SYSTEMD_LOG_TARGET, value: console}
              - {name: HOST_DEV_PREFIX, value: /host}
              - {name: REACTOR_CONFIG_MAP, value: linstor-csi-nfs-server-reactor-config}
              - *node
              - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
              - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
              - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            securityContext: {privileged: true, capabilities: {drop: [ALL]}}
            volumeMounts:
              - {name: linstor-csi-nfs-server-templates, mountPath: /etc/nfs-helper, readOnly: true}
              - {name: reactor-config, mountPath: /etc/drbd-reactor.d}
              - {name: run, mountPath: /run}
              - {name: dev, mountPath: /host/dev, mountPropagation: HostToContainer}
              - {name: sys, mountPath: /sys, readOnly: true, mountPropagation: HostToContainer}
        volumes:
          - {name: linstor-csi-nfs-server-templates, configMap: {name: linstor-csi-nfs-server-templates}}
          - {name: reactor-config, emptyDir: {}}
          - {name: run, emptyDir: {}}
          - {name: dev, hostPath: {path: /dev, type: Directory}}
          - {name: sys, hostPath: {path: /sys, type: Directory}}
