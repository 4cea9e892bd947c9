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
