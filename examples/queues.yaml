# Check with: jobtracker queue apply -f queues.yaml --dry-run
# The file replaces the whole configuration. Jobs go to the queues that have none below them.

# Counts that the whole cluster shares. A task takes one with --resource warehouse-connections=1.
counts:
  warehouse-connections: 20

queues:
  - name: production
    guarantee: 50%               # served before all else, and won back by preemption
    weight: 3                    # its part of what is left, against its siblings' weights
    submit: {users: [etl], groups: [data-eng]}
    administer: "operator ops"   # Hadoop's form: users, a space, groups
    queues:
      - name: nightly
        guarantee: 30%
        default_task: {cpus: 1, memory: 2G}
      - name: backfill
        max_running_jobs: 5
        preemptible: true

  - name: research
    guarantee: {cpus: 4, memory: 8G}
    max: 80%
    user_max: 40%
    user_max_running_jobs: 20
    user_max_waiting_jobs: 1000
    max_task: {cpus: 16, memory: 64G, gpus: 2}
    preemptible: true            # what it borrows beyond its guarantee may be taken back

  - name: default
    max_waiting_jobs: 100000
    submit: "*"

  - name: legacy
    stopped: true                # takes no new jobs
