# The kinds of change that distributions need, all at once.
apiVersion: piraeus.io/v1
kind: LinstorCluster
metadata:
  name: main
  namespace: stray
spec:
  linstorPassphraseSecret: passphrase
  internalTLS: &tls
    certManager: {name: storage-ca, kind: ClusterIssuer}
  apiTLS:
    <<: *tls
    caReference: {name: trust, kind: ConfigMap, optional: yes}
  controller:
    podTemplate:
      spec:
        containers:
          - name: backup
            image: linstor-controller
            command: [sh, -c, "echo 'on: #1'\nsleep 1e3"]
            env:
              - {name: MODE, value: "0644"}
              - {name: VERBOSE, value: "no"}
            volumeMounts:
              - {name: scripts, mountPath: /scripts}
              - {name: client-tls, mountPath: /etc/linstor/client}
        volumes:
          - name: scripts
            configMap: {name: backup, defaultMode: 0750}
  csiController:
    replicas: 2
  patches:
    # A kubelet with another root directory.
    - target: {kind: DaemonSet, labelSelector: app.kubernetes.io/component=linstor-csi-node}
      patch: |
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: any}
        spec:
          template:
            spec:
              containers:
                - name: linstor-csi
                  volumeMounts:
                    - {mountPath: /var/lib/kubelet, $patch: delete}
                    - {mountPath: /data/kubelet, name: publish-dir, mountPropagation: Bidirectional}
              volumes:
                - {name: publish-dir, hostPath: {path: /data/kubelet}}
    - target: {kind: Deployment}
      patch: |
        - {op: add, path: /metadata/annotations/example.com~1reload, value: "true"}
---
# An immutable system that brings its own kernel module.
apiVersion: piraeus.io/v1
kind: LinstorSatelliteConfiguration
metadata:
  name: immutable
spec:
  podTemplate:
    spec:
      initContainers:
        - {name: drbd-shutdown-guard, $patch: delete}
        - {name: headers, image: example.com/headers:v1, volumeMounts: [{name: usr-src, mountPath: /out}]}
      volumes:
        - {name: run-systemd-system, $patch: delete}
        - {name: run-drbd-shutdown-guard, $patch: delete}
        - {name: systemd-bus-socket, $patch: delete}
        - {name: usr-src, hostPath: {$patch: delete}, emptyDir: {}}
        - {name: etc-lvm-backup, hostPath: {path: /var/lvm/backup}}
---
apiVersion: piraeus.io/v1
kind: LinstorSatelliteConfiguration
metadata:
  name: pools
spec:
  nodeSelector:
    example.com/disks: "yes"
  internalTLS:
    certManager: {name: storage-ca, kind: ClusterIssuer}
    tlsHandshakeDaemon: true
  storagePools:
    - name: files
      fileThinPool: {directory: /srv/pool}
  patches:
    - target: {kind: Pod, name: satellite}
      patch: |
        - {op: add, path: /spec/hostNetwork, value: true}
