package conf

import (
	"maps"
	"math"
	"slices"
	"strings"

	"example.com/jobtracker/internal/lazy"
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
	{"mapreduce.job.map.output.collector.class", []string{"MapTask$MapOutputBuffer"}},
	// Streaming groups by whole keys even with this comparator.
	{"mapreduce.job.output.group.comparator.class", []string{"KeyFieldBasedComparator"}},
	{"mapreduce.job.outputformat.class", nil},
	{"mapreduce.job.partitioner.class", nil},
	{"mapreduce.job.reduce.class", nil},
	{"stream.io.identifier.resolver.class", []string{"IdentifierResolver"}},
	{"stream.recordreader.class", nil},
}

// storageAccess matches the settings that say where a store is and who we are there.
var storageAccess = lazy.Regexp(`^fs\.s3[an]?\.(bucket\..+\.)?(access\.key|secret\.key|session\.token|endpoint|` +
	`awsAccessKeyId|awsSecretAccessKey|assumed\.role\.arn|(server-side-)?encryption[.-](key|algorithm))$`)

func refuseUnsupported(v *values) {
	for _, setting := range javaClasses {
		v.class(setting.name, setting.harmless...)
	}
	// The files of a codec that we lack would be read as text.
	const codecs = "io.compression.codecs"
	for class := range strings.SplitSeq(v.text(codecs, ""), ",") {
		v.stockClass(codecs, strings.TrimSpace(class), codecClasses())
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
		if storageAccess().MatchString(name) {
			v.refuse("the setting %s is not supported: a job's settings are stored and shown, so storage is "+
				"configured where tasks run, with AWS_ACCESS_KEY_ID, AWS_ENDPOINT_URL and their kin", name)
		}
	}
	for _, name := range []string{"mapreduce.map.debug.script", "mapreduce.reduce.debug.script"} {
		if v.word(name, "") != "" {
			v.warn("the debug script (%s) is not run; a failed task's exit status and stderr are shown instead", name)
		}
	}
	if name := "mapreduce.job.end-notification.url"; v.word(name, "") != "" {
		v.warn("%s is not called", name)
	}
}
