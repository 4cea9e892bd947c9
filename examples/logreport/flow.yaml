# yaml-language-server: $schema=../../docs/job.schema.json
#
# A report on web servers' access logs:
#   jobtracker run -f examples/logreport/flow.yaml --to out
#   jobtracker run -f examples/logreport/flow.yaml --set LOGS=/var/log/nginx --set MAX_ERRORS=1
name: logreport
params:
  LOGS: logs                    # a folder on this machine, which is shipped with the workflow
  MAX_ERRORS: 20                # the percentage of requests that may end in a 5xx status
timeout: 10m
steps:
  list:
    files: ["${LOGS}#logs"]
    command: cd logs && ls -- *.log >../names.txt
    outputs: [names.txt]
  count:                        # a task for each log
    needs: list
    array_file: inputs/list/names.txt
    files: ["${LOGS}#logs", count.awk]
    command: awk -f count.awk "logs/$JOBTRACKER_TASK_ITEM" >counts.tsv
    outputs: [counts.tsv]
  report:
    needs: count
    files: [report.awk]
    command: cat inputs/count/*/counts.tsv | awk -f report.awk >unsorted && LC_ALL=C sort unsorted >report.tsv
    outputs: [report.tsv]
    only_outputs: true
  check:
    needs: report
    command: |
      awk -v most="$MAX_ERRORS" '{ all += $2; bad += $3 }
        END { print bad, "of", all, "requests failed"; exit 100 * bad > most * all }' inputs/report/report.tsv
  alert:                        # runs only if check has failed, or could not run
    needs: {check: failure}
    command: echo "the log report needs a look; see jobtracker job show $JOBTRACKER_WORKFLOW_ID"
