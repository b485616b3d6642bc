# The images of Piraeus Operator v2.11, in the format of its image ConfigMap.
base: quay.io/piraeusdatastore
components:
  linstor-controller: &linstor {image: piraeus-server, tag: v1.34.2}
  linstor-satellite: *linstor
  linstor-csi: {image: piraeus-csi, tag: v1.12.0}
  nfs-server: {image: piraeus-csi-nfs-server, tag: v1.12.0}
  ha-controller: {image: piraeus-ha-controller, tag: v1.3.3}
  linstor-affinity-controller: {image: linstor-affinity-controller, tag: v1.5.0}
  drbd-reactor: {image: drbd-reactor, tag: v1.12.0}
  drbd-shutdown-guard: {image: drbd-shutdown-guard, tag: v1.1.2}
  ktls-utils: {image: ktls-utils, tag: v1.2.1}
  drbd-module-loader:
    image: drbd9-resolute
    tag: v9.3.3
    match:
      - {image: drbd9-almalinux10, osImage: '(Red Hat Enterprise Linux|Oracle Linux Server) 10\.|(Alma|Rocky )Linux 10'}
      - {image: drbd9-almalinux9, osImage: '(Red Hat Enterprise Linux|Oracle Linux Server) 9\.|(Alma|Rocky )Linux 9'}
      - {image: drbd9-almalinux8, osImage: '(Red Hat Enterprise Linux|Oracle Linux Server) 8\.|(Alma|Rocky )Linux 8'}
      - {image: drbd9-almalinux9, osImage: 'Red Hat Enterprise Linux CoreOS 41[3-9]'}
      - {image: drbd9-almalinux8, osImage: 'Red Hat Enterprise Linux CoreOS|CentOS Linux 8'}
      - {image: drbd9-jammy, osImage: 'Ubuntu 22\.04'}
      - {image: drbd9-noble, osImage: 'Ubuntu 24\.04'}
      - {image: drbd9-resolute, osImage: 'Ubuntu 26\.04'}
      - {image: drbd9-bullseye, osImage: 'Debian GNU/Linux 11'}
      - {image: drbd9-bookworm, osImage: 'Debian GNU/Linux 12'}
      - {image: drbd9-trixie, osImage: 'Debian GNU/Linux 13'}
---
base: registry.k8s.io/sig-storage
components:
  csi-attacher: {image: csi-attacher, tag: v4.10.0}
  csi-external-health-monitor-controller: {image: csi-external-health-monitor-controller, tag: v0.16.0}
  csi-livenessprobe: {image: livenessprobe, tag: v2.17.0}
  csi-node-driver-registrar: {image: csi-node-driver-registrar, tag: v2.15.0}
  csi-provisioner: {image: csi-provisioner, tag: v6.1.0}
  csi-resizer: {image: csi-resizer, tag: v2.0.0}
  csi-snapshotter: {image: csi-snapshotter, tag: v8.4.0}
