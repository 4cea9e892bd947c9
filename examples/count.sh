#!/bin/sh
echo "$GREETING from task $JOBTRACKER_TASK_INDEX, whose script has $(wc -w <count.sh | tr -d ' ') words"
