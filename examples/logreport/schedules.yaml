# jobtracker schedule apply -f examples/logreport/schedules.yaml
#
# A schedule keeps the files that were shipped with it. For logs that change, have the steps read them from shared storage.
schedules:
  logreport:
    cron: 30 2 * * *
    tz: Europe/Berlin
    file: flow.yaml
    set: {MAX_ERRORS: 15}
