// Package keys decides which reducer gets a key and in what order: Hadoop's default partitioner, and its
// KeyFieldBasedPartitioner and KeyFieldBasedComparator.
package keys

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
)

// Spec is one -k option. Fields and bytes count from 1, and 0 in an end means "to the end".
type Spec struct {
	StartField, StartByte int
	EndField, EndByte     int
	Numeric, Reverse      bool
}

var specPattern = lazy.Regexp(`^(\d{1,9})(?:\.(\d{1,9}))?([nr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([nr]*))?$`)

// ParseSpecs reads options such as "-k2,2nr -k1". It also returns the words that Hadoop ignores.
func ParseSpecs(options string) (specs []Spec, ignored []string, err error) {
	whole := Spec{StartField: 1, StartByte: 1}
	words := strings.Fields(options)
	for i := 0; i < len(words); i++ {
		switch word := words[i]; {
		case word == "-n", word == "-r", word == "-nr":
			whole.Numeric = whole.Numeric || word != "-r"
			whole.Reverse = whole.Reverse || word != "-n"
		case strings.HasPrefix(word, "-k") && (word != "-k" || i+1 < len(words)):
			if word == "-k" {
				i++
				word += words[i]
			}
			spec, err := parseSpec(word)
			if err != nil {
				return nil, nil, err
			}
			specs = append(specs, spec)
		default:
			ignored = append(ignored, word)
		}
	}
	for i, spec := range specs {
		if !spec.Numeric && !spec.Reverse {
			specs[i].Numeric, specs[i].Reverse = whole.Numeric, whole.Reverse
		}
	}
	if len(specs) == 0 && len(words) > 0 {
		specs = []Spec{whole}
	}
	return specs, ignored, nil
}

func parseSpec(word string) (Spec, error) {
	number := func(digits string, absent int) int {
		if n, err := strconv.Atoi(digits); err == nil {
			return n
		}
		return absent
	}
	parts := specPattern().FindStringSubmatch(word[2:])
	if parts == nil || number(parts[2], 1) == 0 {
		return Spec{}, fmt.Errorf("%q is not of the form -kF[.C][nr][,F[.C][nr]], which counts from 1", word)
	}
	flags := parts[3] + parts[6]
	return Spec{
		StartField: number(parts[1], 1), StartByte: number(parts[2], 1),
		EndField: number(parts[4], 0), EndByte: number(parts[5], 0),
		Numeric: strings.Contains(flags, "n"), Reverse: strings.Contains(flags, "r"),
	}, nil
}

// fields finds the ranges that specs name in one key at a time.
type fields struct {
	separator []byte
	needed    int // the last field that any spec names
	key       []byte
	spans     []span
}

type span struct{ start, end int }

func newFields(specs []Spec, separator string) fields {
	f := fields{separator: []byte(separator), needed: 1}
	for _, spec := range specs {
		f.needed = max(f.needed, spec.StartField, spec.EndField)
	}
	return f
}

// scan finds key's fields. Like Hadoop, it measures each from one byte into the previous separator but
// adds whole separators when it places them, so a separator of several bytes shifts the later ones.
func (f *fields) scan(key []byte) {
	f.key, f.spans = key, f.spans[:0]
	for position := 0; len(f.spans) < f.needed; {
		length := bytes.Index(key, f.separator)
		if length < 0 {
			f.spans = append(f.spans, span{position, position + len(key)})
			return
		}
		f.spans = append(f.spans, span{position, position + length})
		position += length + len(f.separator)
		key = key[length+1:]
	}
}

// find returns a spec's range. One that is found starts inside the key, even if it is empty.
func (f *fields) find(spec Spec) (part []byte, found bool) {
	if spec.StartField > len(f.spans) {
		return nil, false
	}
	start, end := f.spans[max(spec.StartField, 1)-1].start+spec.StartByte-1, len(f.key)
	if start >= end {
		return nil, false
	}
	if spec.EndField > 0 && spec.EndField <= len(f.spans) {
		if field := f.spans[spec.EndField-1]; spec.EndByte == 0 {
			end = min(end, field.end)
		} else {
			end = min(end, field.start+spec.EndByte)
		}
	}
	return f.key[start:max(start, end)], true
}
