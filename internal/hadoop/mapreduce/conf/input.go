package conf

import (
	"cmp"
	"math"
	"net/url"
	"strings"
	"unicode/utf8"

	"example.com/jobtracker/internal/hadoop/mapreduce/lines"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
	"example.com/jobtracker/internal/storage"
)

// The input formats.
const (
	TextInput     = "TextInputFormat"
	KeyValueInput = "KeyValueTextInputFormat"
	NLineInput    = "NLineInputFormat"
)

// Input says what a job reads and how it is cut up.
type Input struct {
	Patterns         []storage.Path
	Format           string
	Recursive        bool
	IgnoreSubfolders bool

	Maps                          int   // a hint
	MinSplitBytes, MaxSplitBytes  int64 // 0 when unset
	LocalBlockBytes, S3BlockBytes int64 // 0 when unset
	HDFSBlockBytes                int64
	LinesPerMap                   int

	Delimiter         string // "" for line endings
	KeyValueSeparator byte
}

// Kinds describes the pairs that the input gives.
func (in Input) Kinds() record.Kinds {
	if in.Format == KeyValueInput {
		return record.Kinds{Key: record.Text, Value: record.Text}
	}
	return record.Kinds{Key: record.Offset, Value: record.Text}
}

func readInput(v *values) Input {
	const prefix = "mapreduce.input.fileinputformat."
	in := Input{
		Format:           cmp.Or(v.class(InputFormat, TextInput, KeyValueInput, NLineInput), TextInput),
		Recursive:        v.flag(prefix+"input.dir.recursive", false),
		IgnoreSubfolders: v.flag(prefix+"input.dir.nonrecursive.ignore.subdirs", false),
		Maps:             max(v.count(Maps, 2, 0, math.MaxInt32), 1),
		MinSplitBytes:    v.size(prefix + "split.minsize"),
		MaxSplitBytes:    v.size(MaxSplitSize),
		LocalBlockBytes:  v.size("fs.local.block.size"),
		S3BlockBytes:     v.size("fs.s3a.block.size"),
		HDFSBlockBytes:   v.size("dfs.blocksize"),
		LinesPerMap:      v.count("mapreduce.input.lineinputformat.linespermap", 1, 1, math.MaxInt32),
		Delimiter:        v.separator("textinputformat.record.delimiter", ""),
	}
	const separatorSetting = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
	separator := v.separator(separatorSetting, "\t")
	first, _ := utf8.DecodeRuneInString(separator)
	in.KeyValueSeparator = byte(first)
	if in.Format == KeyValueInput && separator != string([]byte{in.KeyValueSeparator}) {
		v.cannotApply("%s must be one ASCII character, not %.100q; cut at anything longer in the mapper", separatorSetting, separator)
	}
	for _, pattern := range SplitPatterns(v.text(InputDir, "")) {
		in.Patterns = append(in.Patterns, readPath(v, InputDir, pattern))
	}
	if len(in.Delimiter) > lines.MaxDelimiterBytes {
		v.refuse("textinputformat.record.delimiter is longer than the limit of %d bytes", lines.MaxDelimiterBytes)
	}
	if in.Delimiter != "" && in.Format != TextInput {
		v.cannotApply("textinputformat.record.delimiter works only with %s, not with %s", TextInput, in.Format)
		in.Delimiter = ""
	}
	return in
}

// SplitPatterns cuts a list of globs at the commas that are neither escaped nor inside braces.
func SplitPatterns(list string) []string {
	var patterns []string
	start, depth := 0, 0
	for i := 0; i < len(list); i++ {
		switch c := list[i]; {
		case c == '\\':
			i++
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		case c == ',' && depth == 0:
			patterns, start = append(patterns, list[start:i]), i+1
		}
	}
	return append(patterns, list[start:])
}

// Fetched is a file or archive that each task fetches from storage into its working folder.
type Fetched struct {
	Path    storage.Path
	Alias   string
	Archive bool
}

var escapeListItem = strings.NewReplacer("%", "%25", ",", "%2C", "#", "%23")

// String returns an item for the comma list in CacheFiles or CacheArchives.
func (f Fetched) String() string {
	return escapeListItem.Replace(f.Path.String()) + "#" + escapeListItem.Replace(f.Alias)
}

// ValidAlias reports whether name can only mean an entry of the working folder.
func ValidAlias(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= 255 && !strings.ContainsAny(name, "/\x00")
}

// Unescape undoes a URI's percent-encoding, and leaves alone text that has none or is no URI.
func Unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func readFetched(v *values, name string) (files []Fetched) {
	for item := range strings.FieldsFuncSeq(v.text(name, ""), func(c rune) bool { return c == ',' }) {
		source, alias, _ := strings.Cut(item, "#")
		path := readPath(v, name, Unescape(source))
		file := Fetched{path, cmp.Or(Unescape(alias), path.Base()), name == CacheArchives}
		if !ValidAlias(file.Alias) {
			v.refuse("%s: %.200q is not a plain file name", name, file.Alias)
		}
		files = append(files, file)
	}
	return files
}
