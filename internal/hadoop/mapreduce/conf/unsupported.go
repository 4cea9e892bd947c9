package conf

import (
	"maps"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/storage"
)

// javaClasses are the settings that name code which would shape the output, with the classes that would
// leave it as it is.
var javaClasses = []struct {
	name     string
	harmless []string
}{
	{"mapred.map.runner.class", []string{"MapRunner", "PipeMapRunner"}},
	{"mapred.output.committer.class", []string{"FileOutputCommitter"}},
	{"mapreduce.input.pathFilter.class", nil},
	{"mapreduce.job.combine.class", nil},
	{"mapreduce.job.combiner.group.comparator.class", nil},
	{"mapreduce.job.inputformat.class", nil},
	{"mapreduce.job.map.class", nil},
	{"mapreduce.job.map.output.collector.class", []string{"MapTask$MapOutputBuffer", "NativeMapOutputCollectorDelegator"}},
	// Streaming groups by whole keys even with this comparator.
	{"mapreduce.job.output.group.comparator.class", []string{"KeyFieldBasedComparator"}},
	{"mapreduce.job.outputformat.class", nil},
	{"mapreduce.job.partitioner.class", nil},
	{"mapreduce.job.reduce.class", nil},
	{"stream.io.identifier.resolver.class", []string{"IdentifierResolver"}},
	{"stream.recordreader.class", nil},
}

func refuseUnsupported(v *values) {
	for _, setting := range javaClasses {
		v.class(setting.name, setting.harmless...)
	}
	// The files of a codec that we have never heard of would be read as text.
	const codecs = "io.compression.codecs"
	for _, class := range units.List(v.text(codecs, "")) {
		v.stockClass(codecs, class, codecClasses())
	}
	for _, setting := range []struct {
		name    string
		neutral int64
		advice  string
	}{
		{"aggregate.max.num.unique.values", math.MaxInt64, "every distinct value is counted, in bounded memory"},
		{"mapreduce.input.linerecordreader.line.maxlength", math.MaxInt32, "drop long lines in the mapper"},
		{"mapreduce.map.skip.maxrecords", 0, "skip bad records in the mapper"},
		{"mapreduce.reduce.skip.maxgroups", 0, "skip bad records in the reducer"},
		{"stream.minRecWrittenToEnableSkip_", math.MaxInt64, "have the command read all its input"},
	} {
		if v.number(setting.name, setting.neutral, math.MinInt64, math.MaxInt64) != setting.neutral {
			v.refuse("the setting %s is not supported; %s", setting.name, setting.advice)
		}
	}
	if name := "mapreduce.fileoutputcommitter.marksuccessfuljobs"; !v.flag(name, true) {
		v.refuse("the setting %s=false is not supported: _SUCCESS is what marks the output as committed", name)
	}
	if v.word("tmpjars", "") != "" {
		v.refuse("-libjars (tmpjars) is not supported, since no Java runs here")
	}
	for _, name := range slices.Sorted(maps.Keys(v.settings)) {
		switch kind := storage.KindOf(name); {
		case kind == storage.Credential:
			v.refuse("the setting %s is not supported: a job takes credentials from its environment, as with "+
				"-cmdenv AWS_ACCESS_KEY_ID=…, or from where its tasks run", name)
		case kind == storage.Binding && !strings.EqualFold(v.settings[name], "false"):
			v.cannotApply("the setting %s belongs in the job's storage_settings, where the streaming command puts it", name)
		}
	}
	refuseIneffective(v)
}

// notApplied are the settings that ask for something which nothing here does, with the values that ask for nothing.
var notApplied = []struct {
	names, neutral []string
	advice         string
}{
	{[]string{"mapreduce.job.credentials.binary"}, nil, "in place of -tokenCacheFile, configure storage credentials where tasks run"},
	{[]string{NotifyURL}, nil, "give the job a webhook, as the streaming command does with this setting"},
	{[]string{AddedEnv, AdminEnv}, nil, "put the variables in the job's environment, as the streaming command does with this setting"},
	{[]string{"mapreduce.job.encrypted-intermediate-data"}, []string{"false"}, "map output is kept unencrypted, so encrypt the nodes' disks"},
	{[]string{"mapreduce.job.acl-view-job", "mapreduce.job.acl-modify-job"}, []string{"*"}, "roles and queues say who sees and controls a job"},
	{[]string{"mapreduce.job.node-label-expression", "mapreduce.map.node-label-expression", "mapreduce.reduce.node-label-expression"}, nil,
		"a streaming job's tasks may run on any node"},
	{[]string{"mapreduce.job.running.map.limit", "mapreduce.job.running.reduce.limit"}, []string{"0", "-1"}, "use a queue with a limit"},
	{[]string{"mapreduce.job.max.map", "mapreduce.job.local-fs.single-disk-limit.bytes", "mapreduce.task.local-fs.write-limit.bytes"}, []string{"-1"},
		"a job has the cluster's limits, and none of its own"},
	{[]string{"mapreduce.job.working.dir"}, nil, "give whole paths"},
	{[]string{"mapreduce.output.basename"}, []string{"part"}, "parts are always named part-NNNNN"},
}

func refuseIneffective(v *values) {
	// These can change neither a job's output nor who can harm it.
	for _, name := range []string{"mapreduce.map.debug.script", "mapreduce.reduce.debug.script"} {
		if v.word(name, "") != "" {
			v.warn("as in Hadoop 2 and 3, -mapdebug and -reducedebug run nothing; write sh -c 'map.py || { debug.sh; exit 1; }'")
		}
	}
	for _, name := range []string{"mapreduce.job.acl-view-job", "mapreduce.job.acl-modify-job"} {
		if v.word(name, "") == "*" {
			v.warn("%s=* opens the job to nobody; roles and queues say who sees and controls it", name)
		}
	}
	for _, group := range notApplied {
		for _, name := range group.names {
			if word := strings.ToLower(v.word(name, "")); word != "" && !slices.Contains(group.neutral, word) {
				v.cannotApply("the setting %s is not supported; %s", name, group.advice)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.settings)) {
		if (strings.HasPrefix(name, "mapreduce.map.resource.") || strings.HasPrefix(name, "mapreduce.reduce.resource.")) && v.word(name, "0") != "0" {
			v.cannotApply("the setting %.200s is not supported; tasks ask only with memory.mb and cpu.vcores", name)
		}
	}
}
