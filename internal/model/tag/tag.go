// Package tag has the rules for the labels by which jobs' usage is summed.
package tag

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxTags       = 16
	maxNameBytes  = 64
	maxValueBytes = 128
)

// These stand for a value in reports, so no tag may have them.
const (
	// None is for the jobs that lack a tag.
	None = "(none)"
	// Other is for the values, and also the users and the queues, that have no row of their own.
	Other = "(other)"
)

// Parse reads NAME=VALUE.
func Parse(text string) (name, value string, err error) {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return "", "", fmt.Errorf("%.60q is not a tag; write NAME=VALUE, such as project=atlas", text)
	}
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	return name, value, checkOne(name, value)
}

// Check says what is wrong with a job's tags.
func Check(tags map[string]string) error {
	if len(tags) == 0 {
		return nil
	}
	if len(tags) > maxTags {
		return fmt.Errorf("%d tags are over the limit of %d", len(tags), maxTags)
	}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		if err := checkOne(name, tags[name]); err != nil {
			return err
		}
	}
	return nil
}

// CheckName says what is wrong with a tag's name.
func CheckName(name string) error {
	forbidden := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-./", r)
	}
	if name == "" || len(name) > maxNameBytes || strings.ContainsFunc(name, forbidden) {
		return fmt.Errorf("%.70q cannot name a tag; use 1 to %d bytes of letters, digits and _-./", name, maxNameBytes)
	}
	return nil
}

func checkOne(name, value string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	switch {
	case value == "":
		return fmt.Errorf("the tag %s has no value; give it one, or leave it out", name)
	case len(value) > maxValueBytes:
		return fmt.Errorf("the value of the tag %s has %d bytes, and the limit is %d", name, len(value), maxValueBytes)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) || value != strings.TrimSpace(value):
		return fmt.Errorf("the value of the tag %s must be one line of text, with no space around it", name)
	case value == None || value == Other:
		return fmt.Errorf("the tag %s cannot have the value %s, which reports use; choose another", name, value)
	}
	return nil
}

// List writes each tag as it is typed, by name.
func List(tags map[string]string) (list []string) {
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, name+"="+tags[name])
	}
	return list
}
