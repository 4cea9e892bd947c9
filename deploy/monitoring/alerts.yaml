# Each runbook is a heading in docs/operations.md.
groups:
  - name: jobtracker
    rules:
      - alert: JobtrackerNoLeader
        expr: max by (job) (jobtracker_raft_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server knows a leader, so nothing is submitted or placed."
          runbook: No quorum
      - alert: JobtrackerServerDown
        expr: up{job="jobtracker"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus, or refuses its token."
          runbook: A server is down
      - alert: JobtrackerAllServersDown
        expr: max by (job) (up{job="jobtracker"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server answers Prometheus."
          runbook: No quorum
      - alert: JobtrackerNoFailureTolerated
        expr: jobtracker_raft_failures_tolerated == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The loss of one more server would stop the cluster."
          runbook: A server is down
      - alert: JobtrackerFrequentElections
        expr: max by (job) (increase(jobtracker_raft_elections_total[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Leadership keeps changing; look for a slow disk or network."
          runbook: Doctor
      - alert: JobtrackerServerLags
        expr: jobtracker_raft_server_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} is far behind the leader."
          runbook: Doctor
      - alert: JobtrackerSlowCommits
        expr: histogram_quantile(0.99, rate(jobtracker_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} take over half a second."
          runbook: Doctor
      - alert: JobtrackerDiskProblem
        expr: jobtracker_disk_problem == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, failing or hung."
          runbook: A server is down
      - alert: JobtrackerDiskFillingUp
        expr: jobtracker_disk_free_bytes / jobtracker_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Under a tenth of the disk of {{ $labels.instance }} is free."
          runbook: Doctor
      - alert: JobtrackerNodesLost
        expr: max by (job) (jobtracker_nodes{state="lost"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes are lost."
          runbook: A node takes no work
      - alert: JobtrackerNodesTakeNoWork
        expr: max by (job, state) (jobtracker_nodes{state=~"unhealthy|quarantined|disconnected"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes are {{ $labels.state }}, and take no work."
          runbook: A node takes no work
      # The archive waits an hour for a node's logs, and then stops by itself.
      - alert: JobtrackerDeliveryStuck
        expr: min by (job) (jobtracker_outbox_oldest_seconds) > 2 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A webhook or an archive write has failed for two hours, and will be given up after a day."
          runbook: A delivery is stuck
      - alert: JobtrackerStoreProblem
        expr: max by (job) (jobtracker_store_problems) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store is failing, full or wrongly set up, or has lost files; `jobtracker status` says which."
          runbook: The store is in trouble
      - alert: JobtrackerStoreCopiesMissing
        expr: max by (job, server) (jobtracker_store_missing_copies) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} lacks copies of the store's files."
          runbook: The store is in trouble
      # Logs make way by themselves, and a user who is alone is refused at three quarters.
      - alert: JobtrackerStoreFillingUp
        expr: sum by (job, instance) (jobtracker_store_size_bytes{kind!="logs"}) / on (job, instance) jobtracker_store_limit_bytes > 0.65
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Results and shipped files take about two thirds of the store, or more."
          runbook: The store is in trouble
      # Only the leader counts, since a server that is cut off keeps reporting what it last knew. Route this one by its user.
      - alert: JobtrackerScheduleInTrouble
        expr: max by (job, user, cause) (jobtracker_schedules_in_trouble and on (job, instance) jobtracker_raft_is_leader == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A schedule of {{ $labels.user }} is in trouble ({{ $labels.cause }}); `jobtracker schedule list --troubled` says which."
          runbook: A schedule is in trouble
      - alert: JobtrackerSchedulesStoppedByClock
        expr: max by (job) (jobtracker_schedules_stopped_by_clock) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The leader's clock is far from the other servers', so no schedule fires."
          runbook: A schedule is in trouble
      - alert: JobtrackerOverloaded
        expr: sum by (job, class) (rate(jobtracker_admission_refused_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls of the class {{ $labels.class }} keep being refused."
          runbook: Overload
      - alert: JobtrackerCertificateExpires
        expr: jobtracker_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within three weeks."
          runbook: Doctor
      - alert: JobtrackerMixedVersions
        expr: count by (job) (count by (job, version) (jobtracker_build_info)) > 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "An upgrade has been left half done."
          runbook: Upgrades
