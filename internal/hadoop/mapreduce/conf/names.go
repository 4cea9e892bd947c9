package conf

import (
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

// The settings that more than one package names.
const (
	JobName        = "mapreduce.job.name"
	Queue          = "mapreduce.job.queuename"
	Priority       = "mapreduce.job.priority"
	Framework      = "mapreduce.framework.name"
	JobTracker     = "mapreduce.jobtracker.address"
	DefaultFS      = "fs.defaultFS"
	InputDir       = "mapreduce.input.fileinputformat.inputdir"
	OutputDir      = "mapreduce.output.fileoutputformat.outputdir"
	Reduces        = "mapreduce.job.reduces"
	Maps           = "mapreduce.job.maps"
	MaxSplitSize   = "mapreduce.input.fileinputformat.split.maxsize"
	CacheFiles     = "mapreduce.job.cache.files"
	CacheArchives  = "mapreduce.job.cache.archives"
	Umask          = "fs.permissions.umask-mode"
	NotifyURL      = "mapreduce.job.end-notification.url"
	AddedEnv       = "stream.addenvironment"
	AdminEnv       = "mapreduce.admin.user.env"
	InputFormat    = "mapred.input.format.class"
	OutputFormat   = "mapred.output.format.class"
	LazyFormat     = "mapreduce.output.lazyoutputformat.outputformat"
	Partitioner    = "mapred.partitioner.class"
	MapperClass    = "mapred.mapper.class"
	CombinerClass  = "mapred.combiner.class"
	ReducerClass   = "mapred.reducer.class"
	MapCommand     = "stream.map.streamprocessor" // URL-encoded, like the next two
	CombineCommand = "stream.combine.streamprocessor"
	ReduceCommand  = "stream.reduce.streamprocessor"
)

// The classes that the command line stands for.
const (
	LazyOutputFormat  = "org.apache.hadoop.mapred.lib.LazyOutputFormat"
	AggregateReducer  = "org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorReducer"
	AggregateCombiner = "org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorCombiner"
)

// oldNames gives, for each setting's new name, its old ones.
var oldNames = map[string]string{
	JobName:       "mapred.job.name",
	Queue:         "mapred.job.queue.name",
	Priority:      "mapred.job.priority",
	JobTracker:    "mapred.job.tracker",
	DefaultFS:     "fs.default.name",
	InputDir:      "mapred.input.dir",
	OutputDir:     "mapred.output.dir",
	Reduces:       "mapred.reduce.tasks",
	Maps:          "mapred.map.tasks",
	CacheFiles:    "mapred.cache.files",
	CacheArchives: "mapred.cache.archives",
	MaxSplitSize:  "mapred.max.split.size",
	NotifyURL:     "job.end.notification.url",
	Umask:         "dfs.umaskmode",

	"dfs.blocksize": "dfs.block.size",
	"mapreduce.input.fileinputformat.input.dir.recursive":          "mapred.input.dir.recursive",
	"mapreduce.input.fileinputformat.split.minsize":                "mapred.min.split.size",
	"mapreduce.input.keyvaluelinerecordreader.key.value.separator": "key.value.separator.in.input.line",
	"mapreduce.input.lineinputformat.linespermap":                  "mapred.line.input.format.linespermap",
	"mapreduce.input.linerecordreader.line.maxlength":              "mapred.linerecordreader.maxlength",
	"mapreduce.input.pathFilter.class":                             "mapred.input.pathFilter.class",

	"mapreduce.job.id":                                 "mapred.job.id",
	"mapreduce.job.local.dir":                          "job.local.dir",
	"mapreduce.job.output.group.comparator.class":      "mapred.output.value.groupfn.class",
	"mapreduce.job.output.key.class":                   "mapred.output.key.class",
	"mapreduce.job.output.key.comparator.class":        "mapred.output.key.comparator.class",
	"mapreduce.job.output.value.class":                 "mapred.output.value.class",
	"mapreduce.job.reduce.slowstart.completedmaps":     "mapred.reduce.slowstart.completed.maps",
	"mapreduce.job.working.dir":                        "mapred.working.dir",
	"mapreduce.map.debug.script":                       "mapred.map.task.debug.script",
	"mapreduce.map.env":                                "mapred.map.child.env",
	"mapreduce.map.failures.maxpercent":                "mapred.max.map.failures.percent",
	"mapreduce.map.input.file":                         "map.input.file",
	"mapreduce.map.input.length":                       "map.input.length",
	"mapreduce.map.input.start":                        "map.input.start",
	"mapreduce.map.maxattempts":                        "mapred.map.max.attempts",
	"mapreduce.map.memory.mb":                          "mapred.job.map.memory.mb",
	"mapreduce.map.output.compress":                    "mapred.compress.map.output",
	"mapreduce.map.output.compress.codec":              "mapred.map.output.compression.codec",
	"mapreduce.map.output.key.class":                   "mapred.mapoutput.key.class",
	"mapreduce.map.output.key.field.separator":         "map.output.key.field.separator",
	"mapreduce.map.output.value.class":                 "mapred.mapoutput.value.class",
	"mapreduce.map.skip.maxrecords":                    "mapred.skip.map.max.skip.records",
	"mapreduce.map.speculative":                        "mapred.map.tasks.speculative.execution",
	"mapreduce.output.fileoutputformat.compress":       "mapred.output.compress",
	"mapreduce.output.textoutputformat.separator":      "mapred.textoutputformat.separator",
	"mapreduce.partition.keycomparator.options":        "mapred.text.key.comparator.options",
	"mapreduce.partition.keypartitioner.options":       "mapred.text.key.partitioner.options",
	"mapreduce.reduce.debug.script":                    "mapred.reduce.task.debug.script",
	"mapreduce.reduce.env":                             "mapred.reduce.child.env",
	"mapreduce.reduce.failures.maxpercent":             "mapred.max.reduce.failures.percent",
	"mapreduce.reduce.maxattempts":                     "mapred.reduce.max.attempts",
	"mapreduce.reduce.memory.mb":                       "mapred.job.reduce.memory.mb",
	"mapreduce.reduce.skip.maxgroups":                  "mapred.skip.reduce.max.skip.groups",
	"mapreduce.reduce.speculative":                     "mapred.reduce.tasks.speculative.execution",
	"mapreduce.task.attempt.id":                        "mapred.task.id",
	"mapreduce.task.id":                                "mapred.tip.id",
	"mapreduce.task.io.sort.factor":                    "io.sort.factor",
	"mapreduce.task.io.sort.mb":                        "io.sort.mb",
	"mapreduce.task.ismap":                             "mapred.task.is.map",
	"mapreduce.task.output.dir":                        "mapred.work.output.dir",
	"mapreduce.task.partition":                         "mapred.task.partition",
	"mapreduce.task.timeout":                           "mapred.task.timeout",
	"mapreduce.output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
	"mapreduce.output.fileoutputformat.compress.type":  "mapred.output.compression.type",
}

// resourceNames are Hadoop 3's other spellings of a task's memory and cores.
var resourceNames = map[string]string{
	"mapreduce.map.resource.memory-mb": "mapreduce.map.memory.mb", "mapreduce.reduce.resource.memory-mb": "mapreduce.reduce.memory.mb",
	"mapreduce.map.resource.memory": "mapreduce.map.memory.mb", "mapreduce.reduce.resource.memory": "mapreduce.reduce.memory.mb",
	"mapreduce.map.resource.vcores": "mapreduce.map.cpu.vcores", "mapreduce.reduce.resource.vcores": "mapreduce.reduce.cpu.vcores",
}

// NewName returns a setting's current name, given any of its names.
func NewName(name string) string {
	if current, ok := resourceNames[name]; ok {
		return current
	}
	for current, old := range oldNames {
		if old == name {
			return current
		}
	}
	return name
}

// defaults are the settings that a task sees even if nobody set them.
var defaults = map[string]string{
	Reduces: "1", Maps: "2", Queue: "default",
	"mapreduce.map.maxattempts": "4", "mapreduce.reduce.maxattempts": "4",
	"mapreduce.task.timeout": "600000", "mapreduce.task.io.sort.mb": "100",
	"mapreduce.input.lineinputformat.linespermap":      "1",
	"mapreduce.input.fileinputformat.split.minsize":    "0",
	"mapreduce.output.fileoutputformat.compress":       "false",
	"mapreduce.output.fileoutputformat.compress.codec": "org.apache.hadoop.io.compress.DefaultCodec",
}

// maxVariableBytes is a little under what Linux allows one variable.
const maxVariableBytes = 127 << 10

// checkEnvironment refuses a setting that commands could not be given. The lists of files are for the
// engine, and need not reach them.
func (c *Config) checkEnvironment(v *values) {
	for _, name := range slices.Sorted(maps.Keys(v.settings)) {
		if _, fits := c.variableValue(name, v.settings[name]); !fits && name != InputDir && name != CacheFiles && name != CacheArchives {
			v.cannotApply("the setting %.200s holds a NUL or is over a variable's limit of %d KiB; ship it with -files", name, maxVariableBytes>>10)
		}
	}
}

func (c *Config) variableValue(name, value string) (_ string, fits bool) {
	if c.truncateEnv >= 0 && len(value) > c.truncateEnv {
		value = value[:c.truncateEnv]
	}
	return value, len(name)+len(value) <= maxVariableBytes && !strings.Contains(value, "\x00")
}

// Environment returns settings as NAME=value, under their new and old names. See checkEnvironment for those left out.
func (c *Config) Environment(details map[string]string) []string {
	settings := maps.Clone(defaults)
	maps.Copy(settings, c.settings)
	maps.Copy(settings, details)
	var env []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		value, fits := c.variableValue(name, Expand(settings[name], func(name string) string { return settings[NewName(name)] }))
		if !fits {
			continue
		}
		env = append(env, variableName(name)+"="+value)
		if old, ok := oldNames[name]; ok {
			env = append(env, variableName(old)+"="+value)
		}
	}
	return env
}

func variableName(name string) string {
	return strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' {
			return c
		}
		return '_'
	}, name)
}

// Expand is hadoopconf.Expand for a job's settings, of which an empty one is unset.
func Expand(value string, lookup func(name string) string) string {
	return hadoopconf.Expand(value, func(name string) (string, bool) {
		found := lookup(name)
		return found, found != ""
	})
}
