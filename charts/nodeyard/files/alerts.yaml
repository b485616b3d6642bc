# A Prometheus rule file. The chart wraps it in a PrometheusRule; docs/metrics.md says what to do about each alert.
groups:
  - name: nodeyard
    rules:
      - alert: NodeyardDown
        expr: absent(nodeyard_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Nodeyard leads.
          description: Held nodes stay held, and other tools cannot drain guarded nodes. Look at its pods and their logs.

      - alert: NodeyardWatchBroken
        expr: max by (kind) (nodeyard_watch_broken) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodeyard cannot follow {{ $labels.kind }} objects.
          description: Work that depends on them waits. Its log has the API server's answer.

      - alert: NodeyardReconcilesFailing
        expr: |
          sum by (controller) (rate(nodeyard_reconciles_total{outcome="error"}[10m]))
            / sum by (controller) (rate(nodeyard_reconciles_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most reconciles of Nodeyard's controller {{ $labels.controller }} fail.
          description: The events with the reason ReconcileFailed say why.

      - alert: NodeyardStalled
        expr: sum by (kind, reason) (nodeyard_waits{urgency="stalled"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} needs a person ({{ $labels.reason }}).
          description: "`nodeyard status` names it, and the next step."

      - alert: NodeyardLastGoodCopy
        expr: sum(nodeyard_waits{reason="LastGoodCopy"}) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: A replicated volume is down to one good copy.
          description: "`nodeyard status` names the node and the volumes."

      - alert: NodeyardStorageUnknown
        expr: max(nodeyard_gate_storage_unknown_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gate has no reading of LINSTOR for {{ $value }} nodes.
          description: None of them can be drained or restarted. Look at the LINSTOR controller.

      - alert: NodeyardNodesUnguarded
        expr: max(nodeyard_gate_unguarded_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No guard runs on {{ $value }} nodes that data depends on.
          description: Nothing would stop another tool's drain. Look at the pods labelled nodeyard.dev/guard.

      - alert: NodeyardUpgradeFailed
        expr: max by (upgrade) (nodeyard_upgrade_nodes{standing="failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: DriverUpgrade {{ $labels.upgrade }} has failed on {{ $value }} nodes.
          description: They stay cordoned, and count against its limits.

      # By node, so that a change of leader does not start the two hours anew.
      - alert: NodeyardEvacuationStuck
        expr: |
          max by (node) (nodeyard_evacuation_replicas_left) > 0
            and max by (node) (nodeyard_evacuation_replicas_left)
              >= max by (node) (nodeyard_evacuation_replicas_left offset 2h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica has left {{ $labels.node }} in two hours.
          description: The condition SatelliteEvacuated of its LinstorSatellite says what each waits for.

      - alert: NodeyardPagesUndelivered
        expr: max by (receiver) (nodeyard_alerts_undelivered) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Nodeyard's alerts do not reach {{ $labels.receiver }}.
          description: Nobody there is paged for what is stalled. Its log has the receiver's answer.

      - alert: NodeyardStorageCheckOverridden
        expr: sum(increase(nodeyard_gate_overrides_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Someone has accepted a risk to data, to take a node out of service.
          description: The event StorageCheckOverridden names the node and the volumes.
