- apiVersion: v1
  kind: ServiceAccount
  metadata: &metadata
    name: linstor-csi-node
    labels: &labels {app.kubernetes.io/component: linstor-csi-node}

- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: *metadata
  rules:
    - apiGroups: [security.openshift.io]
      resources: [securitycontextconstraints]
      resourceNames: [privileged]
      verbs: [use]

- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: linstor-csi-node}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: linstor-csi-node}
  subjects: [{kind: ServiceAccount, name: linstor-csi-node}]

- apiVersion: apps/v1
  kind: DaemonSet
  metadata: *metadata
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: linstor-csi}
      spec:
        serviceAccountName: linstor-csi-node
        automountServiceAccountToken: false
        enableServiceLinks: false
        shareProcessNamespace: true
        hostNetwork: true
        dnsPolicy: ClusterFirstWithHostNet
        priorityClassName: system-node-critical
        initContainers:
          - name: linstor-wait-node-online
            image: linstor-csi
            command: [/linstor-wait-until, satellite-online, $(KUBE_NODE_NAME)]
            env:
              - &node {name: KUBE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        containers:
          - name: linstor-csi
            image: linstor-csi
            args:
              - --csi-endpoint=unix://$(ADDRESS)
              - --node=$(KUBE_NODE_NAME)
              - --property-namespace=$(PROPERTY_NAMESPACE)
              - --label-by-storage-pool=$(LABEL_BY_STORAGE_POOL)
            env:
              - &address {name: ADDRESS, value: /csi/csi.sock}
              - *node
              - {name: PROPERTY_NAMESPACE, value: Aux/topology}
              - {name: LABEL_BY_STORAGE_POOL, value: "false"}
            ports: [{name: healthz, containerPort: 9808, protocol: TCP}]
            livenessProbe: {httpGet: {path: /healthz, port: healthz}, initialDelaySeconds: 5, timeoutSeconds: 5}
            securityContext:
              privileged: true
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL], add: [SYS_ADMIN]}
            volumeMounts:
              - &socket {name: plugin-dir, mountPath: /csi}
              - {name: publish-dir, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
              - {name: device-dir, mountPath: /dev}
              - {name: run-mount, mountPath: /run/mount}
              - {name: etc-selinux, mountPath: /etc/selinux, readOnly: true}
              - {name: sys, mountPath: /sys, readOnly: true}
              - {name: run-fsck, mountPath: /run/fsck}
          - name: csi-node-driver-registrar
            image: csi-node-driver-registrar
            args:
              - --v=$(VERBOSE)
              - --csi-address=$(ADDRESS)
              - --kubelet-registration-path=$(KUBELET_REGISTRATION_PATH)
              - --health-port=$(HEALTH_PORT)
            env:
              - *address
              - {name: VERBOSE, value: "5"}
              - {name: KUBELET_REGISTRATION_PATH, value: /var/lib/kubelet/plugins/linstor.csi.linbit.com/csi.sock}
              - {name: HEALTH_PORT, value: "9809"}
            ports: [{name: reg-healthz, containerPort: 9809, protocol: TCP}]
            livenessProbe: {httpGet: {path: /healthz, port: reg-healthz}, initialDelaySeconds: 5, timeoutSeconds: 5}
            securityContext: &locked {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
            volumeMounts:
              - *socket
              - {name: registration-dir, mountPath: /registration}
          - name: csi-livenessprobe
            image: csi-livenessprobe
            args: [--csi-address=$(ADDRESS)]
            env: [*address]
            securityContext: *locked
            volumeMounts: [*socket]
        volumes:
          - {name: device-dir, hostPath: {path: /dev, type: Directory}}
          - name: plugin-dir
            hostPath: {path: /var/lib/kubelet/plugins/linstor.csi.linbit.com, type: DirectoryOrCreate}
          - {name: publish-dir, hostPath: {path: /var/lib/kubelet, type: Directory}}
          - {name: registration-dir, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
          - {name: run-mount, hostPath: {path: /run/mount, type: Directory}}
          - {name: etc-selinux, hostPath: {path: /etc/selinux, type: DirectoryOrCreate}}
          - {name: sys, hostPath: {path: /sys, type: Directory}}
          - {name: run-fsck, emptyDir: {}}
