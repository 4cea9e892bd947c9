rule_files: [../monitoring/alerts.yaml]
tests:
  - name: one server that is cut off is not a lost quorum
    interval: 1m
    input_series:
      - {series: 'jobtracker_raft_has_leader{job="jobtracker",instance="host1"}', values: 0x20}
      - {series: 'jobtracker_raft_has_leader{job="jobtracker",instance="host2"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: JobtrackerNoLeader}
      - eval_time: 12m
        alertname: JobtrackerNoLeader
        exp_alerts:
          - exp_labels: {job: jobtracker, severity: critical}
            exp_annotations: {summary: "No server knows a leader, so nothing is submitted or placed.", runbook: No quorum}
  - name: a restart is no alarm, and a server that stays down is
    interval: 1m
    input_series:
      - {series: 'jobtracker_raft_failures_tolerated{job="jobtracker"}', values: 1 0 0 1x6 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: JobtrackerNoFailureTolerated}
      - eval_time: 17m
        alertname: JobtrackerNoFailureTolerated
        exp_alerts:
          - exp_labels: {job: jobtracker, severity: critical}
            exp_annotations: {summary: The loss of one more server would stop the cluster., runbook: A server is down}
  - name: a node that stays unhealthy or quarantined is an alarm, and one that is drained is not
    interval: 1m
    input_series:
      - {series: 'jobtracker_nodes{job="jobtracker",state="unhealthy"}', values: 1x3 0x5 1x20}
      - {series: 'jobtracker_nodes{job="jobtracker",state="quarantined"}', values: 0x9 1x20}
      - {series: 'jobtracker_nodes{job="jobtracker",state="drained"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 15m, alertname: JobtrackerNodesTakeNoWork}
      - eval_time: 25m
        alertname: JobtrackerNodesTakeNoWork
        exp_alerts:
          - exp_labels: {job: jobtracker, state: unhealthy, severity: warning}
            exp_annotations: {summary: "Some nodes are unhealthy, and take no work.", runbook: A node takes no work}
          - exp_labels: {job: jobtracker, state: quarantined, severity: warning}
            exp_annotations: {summary: "Some nodes are quarantined, and take no work.", runbook: A node takes no work}
  - name: a delivery is stuck only if every server says so, since one may lag
    interval: 1m
    input_series:
      - {series: 'jobtracker_outbox_oldest_seconds{job="jobtracker",instance="host1"}', values: 0+60x300}
      - {series: 'jobtracker_outbox_oldest_seconds{job="jobtracker",instance="host2"}', values: 0x149 0+60x150}
    alert_rule_test:
      - {eval_time: 200m, alertname: JobtrackerDeliveryStuck}
      - eval_time: 290m
        alertname: JobtrackerDeliveryStuck
        exp_alerts:
          - exp_labels: {job: jobtracker, severity: warning}
            exp_annotations: {summary: "A webhook or an archive write has failed for two hours, and will be given up after a day.", runbook: A delivery is stuck}
  - name: a store that logs fill is no alarm, and one that results fill is
    interval: 1m
    input_series:
      - {series: 'jobtracker_store_limit_bytes{job="jobtracker",instance="host1"}', values: 100x60}
      - {series: 'jobtracker_store_size_bytes{job="jobtracker",instance="host1",kind="logs"}', values: 70x29 5x30}
      - {series: 'jobtracker_store_size_bytes{job="jobtracker",instance="host1",kind="results"}', values: 5x29 70x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: JobtrackerStoreFillingUp}
      - eval_time: 50m
        alertname: JobtrackerStoreFillingUp
        exp_alerts:
          - exp_labels: {job: jobtracker, instance: host1, severity: warning}
            exp_annotations: {summary: "Results and shipped files take about two thirds of the store, or more.", runbook: The store is in trouble}
  - name: a schedule's trouble counts only if the leader reports it
    interval: 1m
    input_series:
      - {series: 'jobtracker_raft_is_leader{job="jobtracker",instance="host1"}', values: 1x30}
      - {series: 'jobtracker_raft_is_leader{job="jobtracker",instance="host2"}', values: 0x30}
      - {series: 'jobtracker_schedules_in_trouble{job="jobtracker",instance="host1",user="etl",cause="failing"}', values: _x10 2x20}
      - {series: 'jobtracker_schedules_in_trouble{job="jobtracker",instance="host2",user="analyst",cause="missed"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: JobtrackerScheduleInTrouble}
      - eval_time: 20m
        alertname: JobtrackerScheduleInTrouble
        exp_alerts:
          - exp_labels: {job: jobtracker, user: etl, cause: failing, severity: warning}
            exp_annotations: {summary: "A schedule of etl is in trouble (failing); `jobtracker schedule list --troubled` says which.", runbook: A schedule is in trouble}
  - name: a wrong clock on the leader is an alarm, though the followers report none
    interval: 1m
    input_series:
      - {series: 'jobtracker_schedules_stopped_by_clock{job="jobtracker",instance="host1"}', values: 0x5 1x10}
      - {series: 'jobtracker_schedules_stopped_by_clock{job="jobtracker",instance="host2"}', values: 0x16}
    alert_rule_test:
      - {eval_time: 5m, alertname: JobtrackerSchedulesStoppedByClock}
      - eval_time: 9m
        alertname: JobtrackerSchedulesStoppedByClock
        exp_alerts:
          - exp_labels: {job: jobtracker, severity: critical}
            exp_annotations: {summary: "The leader's clock is far from the other servers', so no schedule fires.", runbook: A schedule is in trouble}
