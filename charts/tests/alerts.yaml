# For `promtool test rules`, which .ci/run runs.
rule_files: [../nodeyard/files/alerts.yaml]
tests:
  - name: a standby alone is not enough, and a change of leader is no outage
    interval: 1m
    input_series:
      - {series: 'nodeyard_leader{pod="a"}', values: 1x10 stale}
      - {series: 'nodeyard_leader{pod="b"}', values: 0x11 1x10 0x20}
    alert_rule_test:
      - {alertname: NodeyardDown, eval_time: 17m}
      - alertname: NodeyardDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Nodeyard leads.
              description: Held nodes stay held, and other tools cannot drain guarded nodes. Look at its pods and their logs.

  - name: a watch that comes back is no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_watch_broken{kind="Pod"}', values: 1x5 stale}
      - {series: 'nodeyard_watch_broken{kind="Node"}', values: 1x20}
    alert_rule_test:
      - {alertname: NodeyardWatchBroken, eval_time: 5m}
      - alertname: NodeyardWatchBroken
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Node}
            exp_annotations:
              summary: Nodeyard cannot follow Node objects.
              description: Work that depends on them waits. Its log has the API server's answer.

  - name: occasional errors are no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_reconciles_total{controller="guards", outcome="error"}', values: 0+1x40}
      - {series: 'nodeyard_reconciles_total{controller="guards", outcome="success"}', values: 0+9x40}
      - {series: 'nodeyard_reconciles_total{controller="satellite", outcome="error"}', values: 0+2x40}
    alert_rule_test:
      - {alertname: NodeyardReconcilesFailing, eval_time: 10m}
      - alertname: NodeyardReconcilesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, controller: satellite}
            exp_annotations:
              summary: Most reconciles of Nodeyard's controller satellite fail.
              description: The events with the reason ReconcileFailed say why.

  - name: only a wait that needs a person is an alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_waits{kind="DriverUpgrade", reason="OutsideWindow", urgency="intended"}', values: 9x20}
      - {series: 'nodeyard_waits{kind="NodeMaintenance", reason="DisruptionBudget", urgency="stalled"}', values: 1x20}
    alert_rule_test:
      - {alertname: NodeyardStalled, eval_time: 2m}
      - alertname: NodeyardStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, kind: NodeMaintenance, reason: DisruptionBudget}
            exp_annotations:
              summary: A NodeMaintenance needs a person (DisruptionBudget).
              description: "`nodeyard status` names it, and the next step."

  - name: a reboot's worth of one copy is no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_waits{kind="LinstorSatellite", reason="LastGoodCopy", urgency="waiting"}', values: 1x40}
    alert_rule_test:
      - {alertname: NodeyardLastGoodCopy, eval_time: 20m}
      - alertname: NodeyardLastGoodCopy
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A replicated volume is down to one good copy.
              description: "`nodeyard status` names the node and the volumes."

  - name: a restart of the LINSTOR controller is no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_gate_storage_unknown_nodes', values: 3x5 0x10 3x20}
    alert_rule_test:
      - {alertname: NodeyardStorageUnknown, eval_time: 16m}
      - alertname: NodeyardStorageUnknown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gate has no reading of LINSTOR for 3 nodes.
              description: None of them can be drained or restarted. Look at the LINSTOR controller.

  - name: a guard that is starting is no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_gate_unguarded_nodes', values: 1x2 0x13 2x20}
    alert_rule_test:
      - {alertname: NodeyardNodesUnguarded, eval_time: 16m}
      - alertname: NodeyardNodesUnguarded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No guard runs on 2 nodes that data depends on.
              description: Nothing would stop another tool's drain. Look at the pods labelled nodeyard.dev/guard.

  - name: only failed nodes are an alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_upgrade_nodes{upgrade="gpu", standing="pending"}', values: 5x20}
      - {series: 'nodeyard_upgrade_nodes{upgrade="gpu", standing="failed"}', values: 0x10 2x10}
    alert_rule_test:
      - {alertname: NodeyardUpgradeFailed, eval_time: 10m}
      - alertname: NodeyardUpgradeFailed
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, upgrade: gpu}
            exp_annotations:
              summary: DriverUpgrade gpu has failed on 2 nodes.
              description: They stay cordoned, and count against its limits.

  - name: a slow or finished evacuation is no alert, and a stuck one is across a change of leader
    interval: 1m
    input_series:
      - {series: 'nodeyard_evacuation_replicas_left{node="slow", pod="a"}', values: 5x70 4x70}
      - {series: 'nodeyard_evacuation_replicas_left{node="done", pod="a"}', values: 0x140}
      - {series: 'nodeyard_evacuation_replicas_left{node="stuck", pod="a"}', values: 3x60 stale}
      - {series: 'nodeyard_evacuation_replicas_left{node="stuck", pod="b"}', values: _x61 3x80}
    alert_rule_test:
      - {alertname: NodeyardEvacuationStuck, eval_time: 110m}
      - alertname: NodeyardEvacuationStuck
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning, node: stuck}
            exp_annotations:
              summary: No replica has left stuck in two hours.
              description: The condition SatelliteEvacuated of its LinstorSatellite says what each waits for.

  - name: an override is told of for an hour
    interval: 1m
    input_series:
      - {series: 'nodeyard_gate_overrides_total', values: 0x10 1x80}
    alert_rule_test:
      - {alertname: NodeyardStorageCheckOverridden, eval_time: 85m}
      - alertname: NodeyardStorageCheckOverridden
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Someone has accepted a risk to data, to take a node out of service.
              description: The event StorageCheckOverridden names the node and the volumes.

  - name: a delivery that succeeds on a retry is no alert
    interval: 1m
    input_series:
      - {series: 'nodeyard_alerts_undelivered{receiver="payments"}', values: 1x3 0x6 2x20}
    alert_rule_test:
      - {alertname: NodeyardPagesUndelivered, eval_time: 12m}
      - alertname: NodeyardPagesUndelivered
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, receiver: payments}
            exp_annotations:
              summary: Nodeyard's alerts do not reach payments.
              description: Nobody there is paged for what is stalled. Its log has the receiver's answer.
