package mapreduce

// Where one of Hadoop's rules may surprise a job's owner, tasks count it in this group.
const (
	groupWarnings = "Streaming Warnings"

	warnLoneCR           = "Records cut at a CR"
	warnUnreadInput      = "Commands that left input unread"
	warnDroppedOutput    = "Reducers whose output was dropped"
	warnDroppedCounter   = "Counter lines of reducers with no input"
	warnMalformedCounter = "Malformed counter lines"
	warnIgnoredExit      = "Ignored non-zero exits"
	warnRepeatedInput    = "Input files read again"
	warnLeftRunning      = "Commands that left a process running"
)

var warningAdvice = map[string]string{
	warnLoneCR:           "As in Hadoop, a CR in a command's output ends the record. Escape it, or use -io rawbytes.",
	warnUnreadInput:      "As in Hadoop, this fails the task once its input exceeds 128 KiB. Read to the end, as in: head; cat >/dev/null",
	warnDroppedOutput:    "As in Hadoop, what a reducer prints is dropped if it had no input.",
	warnDroppedCounter:   "As in Hadoop, what a reducer counts is dropped if it had no input.",
	warnMalformedCounter: "As in Hadoop, they count nothing; they are in the tasks' logs. Write GROUP,NAME,N with no other comma.",
	warnIgnoredExit:      "stream.non.zero.exit.is.failure is false, so the output may be incomplete.",
	warnRepeatedInput:    "As in Hadoop, a file is read once for each -input that names it.",
	warnLeftRunning:      "It still held the command's stderr well after the command had ended, and was stopped. Have the command wait for it.",
}
