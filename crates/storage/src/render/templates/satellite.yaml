# One per node. Users' patches address containers and volumes by name or position, so both are interface.
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: satellite-config
    labels: &labels {app.kubernetes.io/component: linstor-satellite}
  data:
    linstor_satellite.toml: ""

- apiVersion: v1
  kind: ConfigMap
  metadata: {name: reactor-config, labels: *labels}
  data:
    prometheus.toml: |
      [[prometheus]]
      enums = true
      address = ":9942"

- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: linstor-satellite, labels: *labels}
  spec:
    selector: {matchLabels: *labels}
    template:
      metadata:
        labels: *labels
        annotations: {kubectl.kubernetes.io/default-container: linstor-satellite}
      spec:
        serviceAccountName: satellite
        automountServiceAccountToken: false
        enableServiceLinks: false
        hostIPC: true
        shareProcessNamespace: true
        priorityClassName: system-node-critical
        initContainers:
          - name: drbd-module-loader
            image: drbd-module-loader
            env:
              - {name: LB_FAIL_IF_USERMODE_HELPER_NOT_DISABLED, value: "yes"}
              - {name: LB_DRBD_MIN_LOADED_VERSION, value: "9"}
              - {name: LB_SELINUX_AS, value: modules_object_t}
            securityContext:
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL], add: [SYS_MODULE]}
              seLinuxOptions: {type: spc_t, level: s0}
            volumeMounts:
              - {name: lib-modules, mountPath: /lib/modules, readOnly: true}
              - {name: usr-src, mountPath: /usr/src, readOnly: true}
              - {name: tmp, mountPath: /tmp}
          - name: drbd-shutdown-guard
            image: drbd-shutdown-guard
            securityContext: {privileged: true, readOnlyRootFilesystem: true}
            volumeMounts:
              - {name: run-systemd-system, mountPath: /run/systemd/system/}
              - {name: run-drbd-shutdown-guard, mountPath: /run/drbd-shutdown-guard}
              - {name: systemd-bus-socket, mountPath: /run/dbus/system_bus_socket}
          - name: setup-lvm-configuration
            image: linstor-satellite
            # LVM must not open DRBD devices, nor start dmeventd in the container.
            # A host without LVM has none of its udev rules, so there LVM must not wait for udev.
            command:
              - sh
              - -euc
              - |
                settings='activation/monitoring=0 devices/global_filter=["r|^/dev/drbd|"]'
                if ! test -e /host/etc/lvm/lvm.conf; then
                  settings="$settings activation/udev_sync=0 activation/udev_rules=0"
                  settings="$settings devices/obtain_device_list_from_udev=0"
                fi
                lvmconfig --typeconfig current --mergedconfig --config "$settings" --file /etc/lvm/lvm.conf
            securityContext: {privileged: true, readOnlyRootFilesystem: true}
            volumeMounts:
              - {name: etc-lvm, mountPath: /host/etc/lvm, readOnly: true}
              - {name: container-etc-lvm, mountPath: /etc/lvm}
              - {name: run-udev, mountPath: /run/udev}
        containers:
          - name: linstor-satellite
            image: linstor-satellite
            args: [startSatellite]
            env:
              - {name: JAVA_OPTS, value: -Djdk.tls.acknowledgeCloseNotify=true}
              - {name: LB_FORCE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            ports:
              - {name: linstor, containerPort: 3366, protocol: TCP}
            startupProbe: {tcpSocket: {port: linstor}}
            livenessProbe: {tcpSocket: {port: linstor}}
            securityContext:
              privileged: true
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL], add: [NET_ADMIN, SYS_ADMIN]}
            volumeMounts:
              - {name: satellite-config, mountPath: /etc/linstor, readOnly: true}
              - {name: dev, mountPath: /dev}
              - {name: var-log-linstor-satellite, mountPath: /var/log/linstor-satellite}
              - {name: var-lib-drbd, mountPath: /var/lib/drbd}
              - {name: var-lib-linstor-d, mountPath: /var/lib/linstor.d}
              - {name: container-etc-lvm, mountPath: /etc/lvm}
              - {name: etc-lvm-archive, mountPath: /etc/lvm/archive}
              - {name: etc-lvm-backup, mountPath: /etc/lvm/backup}
              - {name: run, mountPath: /run}
              - {name: tmp, mountPath: /tmp}
              - {name: run-lock-lvm, mountPath: /run/lock/lvm}
              - {name: run-lvm, mountPath: /run/lvm}
              - {name: run-udev, mountPath: /run/udev, readOnly: true}
          - name: drbd-reactor
            image: drbd-reactor
            ports:
              - {name: prometheus, containerPort: 9942, protocol: TCP}
            securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
            volumeMounts:
              - {name: reactor-config, mountPath: /etc/drbd-reactor.d, readOnly: true}
        # Talos users delete the volumes that need systemd or a writable /etc by name; a new one would break them.
        volumes:
          - {name: lib-modules, hostPath: {path: /lib/modules, type: Directory}}
          - {name: usr-src, hostPath: {path: /usr/src, type: Directory}}
          - {name: dev, hostPath: {path: /dev, type: Directory}}
          - {name: etc-lvm, hostPath: {path: /etc/lvm, type: DirectoryOrCreate}}
          - {name: etc-lvm-archive, hostPath: {path: /etc/lvm/archive, type: DirectoryOrCreate}}
          - {name: etc-lvm-backup, hostPath: {path: /etc/lvm/backup, type: DirectoryOrCreate}}
          - {name: var-lib-linstor-d, hostPath: {path: /var/lib/linstor.d, type: DirectoryOrCreate}}
          - {name: var-lib-drbd, hostPath: {path: /var/lib/drbd, type: DirectoryOrCreate}}
          - {name: var-log-linstor-satellite, hostPath: {path: /var/log/linstor-satellite, type: DirectoryOrCreate}}
          - {name: run-systemd-system, hostPath: {path: /run/systemd/system/, type: Directory}}
          - {name: run-drbd-shutdown-guard, hostPath: {path: /run/drbd-shutdown-guard, type: DirectoryOrCreate}}
          - {name: run-lock-lvm, hostPath: {path: /run/lock/lvm, type: DirectoryOrCreate}}
          - {name: run-lvm, hostPath: {path: /run/lvm, type: DirectoryOrCreate}}
          - {name: run-udev, hostPath: {path: /run/udev, type: Directory}}
          - {name: systemd-bus-socket, hostPath: {path: /run/dbus/system_bus_socket, type: Socket}}
          - {name: satellite-config, configMap: {name: satellite-config, defaultMode: 0440}}
          - {name: reactor-config, configMap: {name: reactor-config, defaultMode: 0440}}
          - {name: container-etc-lvm, emptyDir: {}}
          - {name: tmp, emptyDir: {}}
          - {name: run, emptyDir: {}}
