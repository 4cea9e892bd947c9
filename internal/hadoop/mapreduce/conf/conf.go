// Package conf turns Hadoop's settings into a checked description of a job. It does no I/O. A setting
// that would change the result, and that is not implemented, is refused by name.
package conf

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/hadoop/mapreduce/command"
	"example.com/jobtracker/internal/hadoop/mapreduce/keys"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/codec"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// MaxReducers bounds a job's reducers.
const MaxReducers = 100_000

// Config is a job's settings.
type Config struct {
	Input                     Input
	Mapper, Combiner, Reducer Step
	Reducers                  int
	Keys                      Keys
	Output                    Output
	Fetched                   []Fetched

	Map, Reduce      Stage
	Timeout          time.Duration // how long a task may be silent, 0 for no limit
	SlowStart        float64       // the fraction of the maps that must have won before reduces start
	ReporterPrefix   string
	IgnoreExitStatus bool

	Umask *uint32 // nil unless a setting gives it

	// Ineffective names the settings that cannot be applied as they are meant. They refuse a new job, but not
	// the tasks of one that an earlier release accepted.
	Ineffective error
	// Warnings are about settings that are valid and unlikely to do what was meant.
	Warnings []string

	settings    map[string]string
	known       []string // sorted
	truncateEnv int
}

// Step is a mapper, combiner or reducer. With neither a command nor Aggregate, it passes pairs through.
type Step struct {
	Role      string
	Command   string
	Aggregate bool
	In, Out   record.Format // of a command
}

// Kinds describes the pairs that the step makes of the given ones.
func (s Step) Kinds(in record.Kinds) record.Kinds {
	if s.Command != "" {
		return s.Out.Kinds()
	}
	return in
}

// Keys says how map output is partitioned and sorted.
type Keys struct {
	Kinds            record.Kinds
	Separator        string
	PartitionByField bool
	PartitionSpecs   []keys.Spec
	OrderSpecs       []keys.Spec // none for the order of bytes
}

// Output says how part files are written.
type Output struct {
	Dir     storage.Path
	Format  record.Format
	Codec   *codec.Codec // or nil
	Lazy    bool
	Discard bool
}

// Stage is the settings that maps and reduces each have.
type Stage struct {
	MemoryBytes             int64 // 0 when unset
	CPUs                    int   // 0 when unset
	MaxAttempts             int
	ToleratedFailurePercent int
	Speculative             bool
	SortBytes               int
	Env                     []string // NAME=value
}

// Read checks settings, which are under their new names, and reports everything that is wrong with them.
func Read(settings map[string]string) (*Config, error) {
	v := &values{settings: settings}
	sortBytes := v.count("mapreduce.task.io.sort.mb", 100, 1, 2047) << 20
	timeoutMS := v.number("mapreduce.task.timeout", 600_000, -1, math.MaxInt64)
	c := &Config{
		Reducers:         v.count(Reduces, 1, 0, MaxReducers),
		Input:            readInput(v),
		Output:           readOutput(v),
		Fetched:          slices.Concat(readFetched(v, CacheFiles), readFetched(v, CacheArchives)),
		Map:              readStage(v, "map", sortBytes),
		Reduce:           readStage(v, "reduce", sortBytes),
		Timeout:          min(time.Duration(max(timeoutMS, 0)), math.MaxInt64/time.Millisecond) * time.Millisecond,
		SlowStart:        v.fraction("mapreduce.job.reduce.slowstart.completedmaps", 0.05),
		ReporterPrefix:   v.text("stream.stderr.reporter.prefix", "reporter:"),
		IgnoreExitStatus: !v.flag("stream.non.zero.exit.is.failure", true),
		Umask:            readUmask(v),
		settings:         settings,
		truncateEnv:      v.count("stream.jobconf.truncate.limit", -1, -1, math.MaxInt32),
	}
	c.readSteps(v)
	c.readKeys(v)
	refuseUnsupported(v)
	c.checkEnvironment(v)
	v.finishKnown()
	v.warnOfTypos()
	slices.Sort(v.warnings)
	c.Warnings, c.Ineffective, c.known = slices.Compact(v.warnings), errors.Join(v.ineffective...), v.known
	return c, errors.Join(v.problems...)
}

// ReadNew is Read for a job that is being submitted, which an ineffective setting refuses too.
func ReadNew(settings map[string]string) (*Config, error) {
	c, err := Read(settings)
	return c, errors.Join(err, c.Ineffective)
}

// Knows reports whether a setting means something here, beyond being in the commands' environment.
func (c *Config) Knows(name string) bool {
	_, found := slices.BinarySearch(c.known, name)
	return found
}

func readUmask(v *values) *uint32 {
	word := v.word(Umask, "")
	if word == "" {
		return nil
	}
	mask, err := hadoopconf.ParseUmask(word)
	switch {
	case err != nil:
		v.cannotApply("%w", err)
	case mask&0o700 != 0:
		v.cannotApply("%s must leave the owner all rights, or tasks cannot use their own folders", Umask)
	default:
		return new(uint32(mask))
	}
	return nil
}

func readStage(v *values, stage string, sortBytes int) Stage {
	prefix := "mapreduce." + stage
	s := Stage{
		MemoryBytes:             max(v.number(prefix+".memory.mb", 0, -1, math.MaxInt32), 0) << 20,
		CPUs:                    v.count(prefix+".cpu.vcores", 0, 1, 1<<16),
		MaxAttempts:             v.count(prefix+".maxattempts", 4, 1, 1000),
		ToleratedFailurePercent: v.count(prefix+".failures.maxpercent", 0, 0, 100),
		Speculative:             v.flag(prefix+".speculative", true),
		SortBytes:               sortBytes,
	}
	if s.MemoryBytes > 0 { // leave the command room; the result does not depend on the buffer
		s.SortBytes = int(min(int64(s.SortBytes), max(s.MemoryBytes/2, 1<<20)))
	}
	for _, item := range units.List(v.text(prefix+".env", v.text("mapred.child.env", ""))) {
		switch {
		case strings.Contains(item, "="):
			s.Env = append(s.Env, item)
		case len(s.Env) > 0: // the comma was part of a value
			s.Env[len(s.Env)-1] += "," + item
		default:
			v.cannotApply("%s.env must be a comma list of NAME=VALUE", prefix)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.settings)) {
		if variable, ok := strings.CutPrefix(name, prefix+".env."); ok {
			s.Env = append(s.Env, variable+"="+v.text(name, ""))
		}
	}
	return s
}

func readOutput(v *values) Output {
	out := Output{Format: record.Format{Framing: record.PartFile, Separator: v.separator("mapreduce.output.textoutputformat.separator", "\t")}}
	out.Dir = readPath(v, OutputDir, v.text(OutputDir, ""))
	format := v.class(OutputFormat, "TextOutputFormat", "NullOutputFormat", "LazyOutputFormat")
	out.Lazy = format == "LazyOutputFormat"
	if out.Lazy {
		format = v.class(LazyFormat, "TextOutputFormat", "NullOutputFormat")
	}
	out.Discard = format == "NullOutputFormat"
	const codecSetting = "mapreduce.output.fileoutputformat.compress.codec"
	if v.flag("mapreduce.output.fileoutputformat.compress", false) {
		classes := codecClasses()
		out.Codec = codec.All[max(slices.Index(classes, v.class(codecSetting, classes...)), 0)]
	} else if v.word(codecSetting, "") != "" {
		v.warn("%s has no effect unless mapreduce.output.fileoutputformat.compress=true", codecSetting)
	}
	return out
}

func codecClasses() (classes []string) {
	for _, c := range codec.All {
		classes = append(classes, c.Class)
	}
	return classes
}

func readPath(v *values, name, value string) storage.Path {
	if !strings.HasPrefix(value, "/") && !strings.Contains(value, ":/") {
		v.refuse("%s must be an absolute path or a URL, not %.200q", name, value)
		return storage.Path{}
	}
	path, err := storage.Parse(value)
	if err != nil {
		v.refuse("%s: %w", name, err)
	}
	return path
}

func readFormat(v *values, stage, direction string) record.Format {
	name := "stream." + stage + "." + direction
	format := record.Format{
		Framing:   record.Framing(strings.ToLower(v.word(name, "text"))),
		Separator: v.separator(name+".field.separator", "\t"),
	}
	if direction == "output" {
		format.KeyFields = max(v.count("stream.num."+stage+".output.key.fields", 1, 0, math.MaxInt32), 1)
	}
	if !slices.Contains([]record.Framing{record.TextLines, record.KeyOnlyText, record.RawBytes, record.TypedBytes}, format.Framing) {
		v.cannotApply("%s (-io) must be text, keyonlytext, rawbytes or typedbytes, not %.100q", name, format.Framing)
		format.Framing = record.TextLines
	}
	return format
}

func readCommand(v *values, role, name, class string) string {
	line, err := url.QueryUnescape(v.text(name, ""))
	piped := strings.HasPrefix(class, "Pipe")
	switch {
	case class != "" && !piped:
		return ""
	case err != nil:
		v.refuse("%s must be URL-encoded: %w", name, err)
	case (piped || line != "") && len(command.Split(line)) == 0:
		v.refuse("the %s is an empty command", role)
	}
	return line
}

func (c *Config) readSteps(v *values) {
	class := v.class(MapperClass, "IdentityMapper", "PipeMapper")
	c.Mapper = Step{Role: "mapper", Command: readCommand(v, "mapper", MapCommand, class), In: readFormat(v, "map", "input"), Out: readFormat(v, "map", "output")}
	c.Mapper.In.OmitKey = v.flag("stream.map.input.ignoreKey", c.Input.Format == TextInput) && c.Mapper.In.Framing == record.TextLines

	class = v.class(ReducerClass, "IdentityReducer", "ValueAggregatorReducer", "PipeReducer")
	c.Reducer = Step{
		Role: "reducer", Command: readCommand(v, "reducer", ReduceCommand, class), Aggregate: class == "ValueAggregatorReducer",
		In: readFormat(v, "reduce", "input"), Out: readFormat(v, "reduce", "output"),
	}
	class = v.class(CombinerClass, "IdentityReducer", "ValueAggregatorCombiner", "PipeCombiner")
	c.Combiner = Step{
		Role: "combiner", Command: readCommand(v, "combiner", CombineCommand, class), Aggregate: class == "ValueAggregatorCombiner",
		In: c.Reducer.In, Out: c.Reducer.Out,
	}
}

func (c *Config) readKeys(v *values) {
	const partitionOptions, orderOptions = "mapreduce.partition.keypartitioner.options", "mapreduce.partition.keycomparator.options"
	const partitionFields, comparator = "num.key.fields.for.partition", "mapreduce.job.output.key.comparator.class"
	k := &c.Keys
	k.Kinds = c.Mapper.Kinds(c.Input.Kinds())
	k.Separator = v.separator("mapreduce.map.output.key.field.separator", "\t")
	k.PartitionByField = v.class(Partitioner, "HashPartitioner", "KeyFieldBasedPartitioner") == "KeyFieldBasedPartitioner"
	switch fields := v.count(partitionFields, -1, 0, math.MaxInt32); {
	case !k.PartitionByField:
		options := v.word(partitionOptions, "")
		if fields > 0 {
			options = fmt.Sprint("-k1,", fields)
		}
		if c.Reducers > 1 && !c.takesWholeKey(options) {
			v.cannotApply("%s and %s pick the reducer only with -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner", partitionOptions, partitionFields)
		}
	case fields > 0:
		k.PartitionSpecs = []keys.Spec{{StartField: 1, StartByte: 1, EndField: fields}}
	case fields < 0:
		k.PartitionSpecs = readSpecs(v, partitionOptions)
	}
	if v.class(comparator, "KeyFieldBasedComparator", "Text$Comparator") == "KeyFieldBasedComparator" {
		k.OrderSpecs = readSpecs(v, orderOptions)
	} else if !c.takesWholeKey(v.word(orderOptions, "")) && c.Reducers > 0 {
		v.cannotApply("%s has no effect without -D %s=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator", orderOptions, comparator)
	}
	pastFirstField := func(spec keys.Spec) bool { return max(spec.StartField, spec.EndField) > 1 }
	if len(k.Separator) > 1 && slices.ContainsFunc(slices.Concat(k.PartitionSpecs, k.OrderSpecs), pastFirstField) {
		v.cannotApply("mapreduce.map.output.key.field.separator must be one byte: with %.100q, Hadoop misplaces the fields after the first", k.Separator)
	}
	if c.Reducers > 0 {
		c.checkKinds(v)
	}
}

// takesWholeKey reports whether key options ask only for what a job does without them.
func (c *Config) takesWholeKey(options string) bool {
	out := c.Mapper.Out
	if c.Mapper.Command != "" && out.Framing == record.TextLines && out.Separator == c.Keys.Separator && options == fmt.Sprint("-k1,", out.KeyFields) {
		return true
	}
	return options == "" || options == "-k1"
}

// checkKinds refuses the jobs whose tasks Hadoop fails with "Type mismatch in key from map".
func (c *Config) checkKinds(v *values) {
	kinds := c.Keys.Kinds
	declared := v.class("mapreduce.map.output.key.class", "Text", "LongWritable", "BytesWritable", "TypedBytesWritable")
	switch {
	case kinds.Key == record.Offset && (c.Reducer.Command != "" && declared != "LongWritable" || c.Combiner.Command != "" || c.Reducer.Aggregate || len(c.Keys.OrderSpecs) > 0):
		v.refuse("without a mapper command the keys are byte offsets, which Hadoop does not hand to a reducer, " +
			"combiner or comparator of text (\"Type mismatch in key from map\"); add -mapper cat")
	case c.Combiner.Command != "" && c.Combiner.Out.Kinds() != kinds:
		v.refuse("the combiner's output (stream.reduce.output=%s) must be framed like the mapper's", c.Combiner.Out.Framing)
	case (c.Reducer.Aggregate || c.Combiner.Aggregate) && kinds != record.Kinds{Key: record.Text, Value: record.Text}:
		v.refuse("aggregate needs keys and values of text (stream.map.output=text)")
	case len(c.Keys.OrderSpecs) > 0 && kinds.Key != record.Text:
		v.refuse("KeyFieldBasedComparator needs keys of text, not %s", c.Mapper.Out.Framing)
	}
}

func readSpecs(v *values, name string) []keys.Spec {
	specs, ignored, err := keys.ParseSpecs(v.text(name, ""))
	if err != nil {
		v.refuse("%s: %w", name, err)
	}
	if len(ignored) > 0 {
		v.cannotApply("%s: %.100q is none of -k, -n, -r and -nr", name, strings.Join(ignored, " "))
	}
	return specs
}
