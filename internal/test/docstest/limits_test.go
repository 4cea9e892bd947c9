package docstest

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/rpc/admission"
)

// limitSources gives, for a row of docs/limits.md, where each figure in its limit comes from, in order: a constant
// of a package (by the end of its path), the room of a class of calls, or _ for one that has no constant. Commas join equals.
var limitSources = map[string]string{
	"A request":               "rpc.maxRequestBytes transport.maxHeaderBytes",
	"A user's calls":          "server.DefaultUserRate",
	"Changes under way":       "room.change admission.changeBytes admission.maxChangePlaces",
	"Control calls":           "room.control room.admin",
	"Jobs in one kill":        "rpc.maxBatch rpc.maxJobRefBytes",
	"Status calls":            "room.status",
	"Other reads":             "room.read",
	"Listings":                "room.list admission.turnTimeout",
	"Long polls":              "room.poll",
	"Event streams":           "room.watch",
	"Uploads":                 "room.upload",
	"Backups":                 "room.bulk",
	"One command":             "raftnode.MaxCommandBytes",
	"Commands that wait":      "raftnode.maxQueueCommands raftnode.maxQueueBytes",
	"Incoming connections":    "transport.defaultMaxConnections transport.maxStreams",
	"A reader that":           "rpc.writeTimeout",
	"A sender that":           "transport.senderTimeout",
	"One wait":                "rpc.maxWait rpc.maxIndexes",
	"Output ahead":            "executor.maxUnreadBytes",
	"Unread logs":             "attempts.maxUnreadAttempts attempts.maxUnreadBytes",
	"Tasks that run":          "joblog.maxFollowed",
	"Unread tasks":            "rpc.maxUnreadTasks,joblog.maxUnread",
	"Silence of a pipe's":     "leader.pipeSilence",
	"One write of":            "rpc.maxInputWriteBytes,client.maxInputWriteBytes",
	"Input ahead":             "store.maxInputAheadBytes",
	"Input that is kept":      "store.maxReplayedBytes,localrun.maxReplayedBytes",
	"A path in":               "streampath.MaxBytes",
	"The window of":           "codec.maxWindowBytes",
	"Deliveries under way":    "outbox.webhookWorkers outbox.perReceiver outbox.archiveWorkers",
	"The archive's wait":      "outbox.logWait outbox.storeWait",
	"Processes and threads":   "nodemanager.DefaultTaskProcesses",
	"Connections to the":      "nodemanager.maxTaskConnections",
	"Names in":                "nodemanager.maxOnlyUsersBytes",
	"A task's status":         "attempts.maxStatusBytes",
	"A setting":               "mapreduce/conf.maxVariableBytes",
	"Calls under way on":      "yarn/ipc.maxCalls",
	"Pages under way":         "web.maxVisits web.writeTimeout",
	"A page of a listing":     "rpc.maxPage rpc.maxScanned",
	"A user name":             "rpc.maxNameBytes",
	"A reason":                "rpc.maxReasonBytes",
	"Request IDs":             "fsm.MaxRequests fsm.requestLife",
	"A spec":                  "rpc.maxSpecBytes",
	"A job's tags":            "tag.maxTags tag.maxNameBytes tag.maxValueBytes",
	"Usage kept":              "usage.DaysKept usage.HoursKept",
	"Lines of usage":          "usage.maxQueueLines usage.maxTagLines",
	"One user's lines":        "usage.maxQueuesOfUser usage.maxValuesOfTag usage.maxValuesOfUser usage.maxTagLinesOfUser",
	"Moves of a job":          "fsm.maxEarlierQueues",
	"Rows of a report":        "usagereport.maxRows",
	"A batch":                 "rpc.maxBatch",
	"Waiting and running":     "server.DefaultMaxUnfinishedJobs",
	"A name or a key":         "plan.maxNameBytes,rpc.maxKeyBytes",
	"Keys remembered":         "fsm.MaxKeys fsm.keyLife",
	"IDs reserved":            "fsm.MaxReservedIDs fsm.reservedIDLife",
	"Retries":                 "plan.maxRetries",
	"Dependencies":            "plan.maxDependencies",
	"Constraints":             "plan.maxConstraints plan.maxConstraintValues",
	"Requests and replies":    "admission.maxMemoryBytes admission.smallBytes",
	"A user's kills":          "quota.heavyTasks quota.restFactor",
	"Tasks of an array":       "fsm.MaxStageTasks fsm.maxRanges fsm.maxIndex",
	"Indexes in ranges":       "jobfile.maxExpandedIndexes",
	"A list of an array's":    "bundle.MaxBytes bundle.maxItemBytes",
	"A task's or a node's":    "resource.maxCPUs,nodemanager.maxCPUs resource.maxMemory resource.MaxGPUs resource.maxNames resource.maxCount",
	"Attempts of a task":      "fsm.maxNodeFailures",
	"Counters":                "leader.maxCounters fsm.maxJobCounters",
	"A job, queue":            "textfile.maxBytes conffile.maxValues conffile.maxTextBytes conffile.maxDepth",
	"Containers in an app":    "fsm.MaxStageTasks fsm.detailedTasks",
	"Open asks":               "fsm.maxAsks plan.maxAskBytes fsm.maxAskedNameBytes fsm.maxChangesPerCall rpc.maxAllocateBytes",
	"Nodes that a master":     "fsm.maxAvoidedNodes fsm.maxChangesPerCall",
	"News that":               "fsm.maxNotices present.maxNotices",
	"Tags":                    "plan.maxTags plan.maxTagBytes",
	"A master's diagnostics":  "rpc.maxDiagnosticsBytes",
	"One staged file":         "fsm.MaxFileBytes",
	"Files of a job":          "plan.maxFiles bundle.maxFolderEntries",
	"Its size":                "server.DefaultStoreBytes",
	"Staged files and":        "fsm.MaxFiles",
	"A segment":               "_ store.minSegmentBytes store.maxSegmentBytes store.maxPieces store.sealAtAge store.sealWhenIdle",
	"A log that a running":    "_ upload.minBytesPerSecond",
	"What a node sends":       "wirepb.UploadBytes upload.maxSources wirepb.MaxListingBytes",
	"What a leader holds":     "store.uploadMemoryBytes",
	"A wait for files":        "store.returnWait store.uploadSilence",
	"Bytes of a deleted":      "store.eraseAfter",
	"A file under":            "store.sweepInterval",
	"An upload that":          "fsm.leaseLife",
	"Outputs of an attempt":   "results.maxFiles results.maxNameBytes results.maxLookedAt",
	"Patterns for outputs":    "pattern.maxPatterns pattern.maxBytes pattern.maxStars pattern.maxChoices",
	"One read of results":     "resultfile.MaxParts resultfile.MaxReadBytes",
	"Results that the local":  "localrun.maxKeptBytes localrun.maxKeptJobs localrun.keptFor",
	"Results on a page":       "web.resultRows",
	"Ended jobs":              "server.DefaultRetainFor server.DefaultRetainJobs server.DefaultRetainBytes fsm.minRetention",
	"Details of":              "fsm.detailedTasks fsm.detailedTasks",
	"Attempts kept":           "fsm.keptAttempts",
	"Tails of":                "fsm.keptTails leader.maxTailBytes,executor/tasklog.TailBytes",
	"Why an attempt":          "leader.maxDiagnosticsBytes,node.MaxDiagnosticsBytes",
	"Events":                  "fsm.EventWindow fsm.minEventBytes",
	"Undelivered":             "fsm.MaxDeliveries fsm.deliveryLife",
	"A webhook's":             "outbox.maxURLBytes",
	"A try at archiving":      "outbox.copyTime outbox.archiveTimeout",
	"Attempts in a page":      "rpc.maxAttempts _ rpc.maxAttempts",
	"A page of logs":          "rpc.maxSearchPageBytes _",
	"A pattern for logs":      "logsearch.maxPatternBytes logsearch.maxInstructions",
	"Lines on a page":         "web.searchPageBytes web.searchTimeout",
	"Servers":                 "raftnode.maxServers _",
	"Nodes":                   "fsm.maxNodes fsm.goneNodeLife",
	"Queues":                  "fsm.maxQueues fsm.maxQueueDepth",
	"Users whose part":        "storereport.maxUsers",
	"Members that":            "doctor.MaxMembers",
	"A drain's":               "fsm.goneNodeLife",
	"Labels":                  "nodemanager.maxLabels nodemanager.maxLabelBytes nodemanager.maxAllLabelBytes",
	"A stream of":             "nodemanager.DefaultLogBytes",
	"Logs of ended":           "nodemanager.DefaultTotalLogBytes nodemanager.DefaultLogCount nodemanager.DefaultLogAge",
	"The cache of":            "nodemanager.DefaultCacheBytes",
	"Folders kept":            "folders.maxFailedFolders folders.maxFailedDirBytes",
	"Maps,":                   "mapreduce/input.MaxSplits",
	"Reducers":                "mapreduce/conf.MaxReducers",
	"A record":                "mapreduce/lines.MaxLineBytes",
	"Counters of a task's":    "mapreduce.maxTaskCounters",
	"A counter's group":       "mapreduce.maxCounterNameBytes,leader.maxCounterNameBytes",
	"Nesting in":              "mapreduce/record.maxNesting",
	"Output files":            "storage.maxAttemptFiles",
	"Paths that":              "storage.maxAlternatives",
	"A Hadoop XML":            "hadoopconf.maxFileBytes hadoopconf.maxFiles",
	"A frame":                 "yarn/ipc.MaxRequestBytes yarn/ipc.smallFrameBytes",
	"Frames over":             "yarn/ipc.largeFramesBytes",
	"Connections of a member": "yarn/ipc.maxConnections yarn/ipc.callsPerConnection",
	"The handshake":           "yarn/ipc.handshakeTimeout yarn/ipc.frameTimeout yarn/ipc.idleTimeout",
	"Applications or":         "yarn/rm.MaxListed",
	"A token file":            "yarn/hadoopio.maxTokenFileBytes",
	"A body":                  "yarn/rest.maxBodyBytes",
	"One that its master":     "attempts.masterStartLimit",
	"Containers in one call":  "yarn/nm.maxContainersPerCall",
	"Resources of":            "yarn/container.maxResources storage.maxTreeDepth",
	"Cached resources":        "nodemanager.DefaultCacheBytes yarn/nm.maxCachedResources",
	"A shuffle fetch":         "yarn/shuffle.maxMaps yarn/shuffle.stallTimeout",
	"Shuffle connections":     "yarn/shuffle.maxConnections",
	"Tokens,":                 "fsm.maxTokens,fsm.maxNodeKeys fsm.credentialRetention",
	"A token's life":          "rpc.maxTokenLife",
	"A token's groups":        "rpc.maxGroups rpc.maxNameBytes",
	"Hosts given":             "pki.maxHosts",
	"A server's audit":        "audit.fileCount audit.minBytes audit.maxBytes",
	"The capacity chart":      "web.historySpan web.maxElections",
	"A search":                "web.searchTimeout",
	"A job's timeline":        "_ web.tasksPerCall web.maxTimelineNodes web.maxCauses",
	"A log on":                "web.logTailBytes",
	"Tasks that the local":    "localrun.maxParallel",
	"Steps":                   "fsm.MaxSteps plan.maxNeeds",
	"Specs of all":            "plan.MaxWorkflowBytes",
	"A wait for inputs":       "workflow.LongestStoreWait",
	"Jobs that one retry":     "fsm.maxRetriedDependents",
	"Steps whose":             "joblog.maxFollowedSteps",
	"Schedules":               "fsm.MaxSchedules",
	"Jobs that schedules":     "quota.maxScheduledJobs",
	"Rows in a schedule's":    "fsm.slotRecordsPerUser fsm.minSlotRecords fsm.maxSlotRecords",
	"Missed slots":            "slots.maxCatchUp",
	"A backfill":              "slots.maxBackfill slots.maxParallel",
	"Runs that one":           "fsm.maxRunsAhead",
	"The leader's clock":      "slots.maxSkew",
	"Times that":              "cli.maxNextTimes",
	"A workflow's graph":      "web.maxDrawnSteps web.maxDrawnNeeds",
	"Steps on a page":         "web.stepsPerPage",
	"Schedules, or":           "web.schedulesPerPage,web.slotsPerPage",
	"Members of a":            "devcluster.maxMembers",
}

var (
	figure = regexp.MustCompile(`(?:^| )(?:(2\^)?(\d[\d,]*)(?: (KiB|MiB|GiB|TiB|PiB|s|minute|hour|day|year)s?\b)?|(?:a|One) (minute|hour|day))`)
	scales = map[string]int64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40, "PiB": 1 << 50,
		"millisecond": int64(time.Millisecond), "s": int64(time.Second), "second": int64(time.Second), "minute": int64(time.Minute),
		"hour": int64(time.Hour), "day": int64(24 * time.Hour), "year": int64(365 * 24 * time.Hour)}
)

func figures(text string) (values []int64) {
	for _, m := range figure.FindAllStringSubmatch(text, -1) {
		n, _ := strconv.ParseInt(strings.ReplaceAll(m[2], ",", ""), 10, 64)
		if m[1] != "" {
			n = 1 << n
		} else if m[4] != "" {
			n = scales[m[4]]
		}
		values = append(values, n*scales[m[3]])
	}
	return values
}

// constants holds the expressions of a package's constants, which is the only way to those that it does not export.
type constants map[string]ast.Expr

func readConstants(t *testing.T, pkg string) constants {
	var paths []string
	for _, above := range []string{".", "fsm", "rpc", "internal", "internal/*"} {
		more, _ := filepath.Glob(filepath.Join(Root(), above, pkg, "*.go"))
		paths = append(paths, more...)
	}
	found := constants{}
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if group, ok := declaration.(*ast.GenDecl); ok && group.Tok == token.CONST {
				for _, spec := range group.Specs {
					for i, value := range spec.(*ast.ValueSpec).Values {
						found[spec.(*ast.ValueSpec).Names[i].Name] = value
					}
				}
			}
		}
	}
	return found
}

// value is unknown for what it cannot work out.
func (c constants) value(expression ast.Expr) constant.Value {
	switch e := expression.(type) {
	case *ast.BasicLit:
		return constant.MakeFromLiteral(e.Value, e.Kind, 0)
	case *ast.Ident:
		return c.value(c[e.Name])
	case *ast.SelectorExpr: // time.Second and the like
		return constant.MakeInt64(scales[strings.ToLower(e.Sel.Name)])
	case *ast.CallExpr:
		if name, ok := e.Fun.(*ast.Ident); ok && name.Name == "millis" {
			return constant.BinaryOp(c.value(e.Args[0]), token.MUL, constant.MakeInt64(scales["millisecond"]))
		}
	case *ast.BinaryExpr:
		if bits, _ := constant.Uint64Val(constant.ToInt(c.value(e.Y))); e.Op == token.SHL {
			return constant.Shift(c.value(e.X), e.Op, uint(bits))
		}
		return constant.ToInt(constant.BinaryOp(c.value(e.X), e.Op, c.value(e.Y)))
	}
	return constant.MakeUnknown()
}

func TestTheLimitsAreTheCodes(t *testing.T) {
	packages := map[string]constants{"room": {}}
	for _, load := range admission.New(1).Loads() {
		packages["room"][load.Class] = &ast.BasicLit{Kind: token.INT, Value: strconv.FormatInt(load.Room, 10)}
	}
	table := rows(t, "limits.md#limits")
	for title, sources := range limitSources {
		// A title is a row's whole name, or else its beginning.
		i := slices.IndexFunc(table, func(row []Cell) bool { return row[1].Text == title })
		if i < 0 {
			i = slices.IndexFunc(table, func(row []Cell) bool { return strings.HasPrefix(row[1].Text, title) })
		}
		if i < 0 || len(figures(table[i][2].Text)) != len(strings.Fields(sources)) {
			t.Errorf("docs/limits.md has no row %q with a figure for each of %s", title, sources)
			continue
		}
		for at, stated := range figures(table[i][2].Text) {
			for source := range strings.SplitSeq(strings.Fields(sources)[at], ",") {
				pkg, name, named := strings.Cut(source, ".")
				if !named {
					continue
				}
				if packages[pkg] == nil {
					packages[pkg] = readConstants(t, pkg)
				}
				if actual := packages[pkg].value(ast.NewIdent(name)); actual.ExactString() != strconv.FormatInt(stated, 10) {
					t.Errorf("docs/limits.md says %d in %q, and %s is %s", stated, table[i][2].Text, source, actual)
				}
			}
		}
	}
}
