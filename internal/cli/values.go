package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/units"
)

// quantityValue is a flag for a number with a unit.
type quantityValue[T int64 | time.Duration] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

// bytesValue is a flag for a size such as 512M.
func bytesValue(target *int64) pflag.Value {
	return quantityValue[int64]{target, "SIZE", units.ParseBytes, units.Bytes}
}

// durationValue is a flag for a duration such as 90m or 1d.
func durationValue(target *time.Duration) pflag.Value {
	return quantityValue[time.Duration]{target, "DURATION", units.ParseDuration, units.Duration}
}

func (v quantityValue[T]) Type() string { return v.kind }

func (v quantityValue[T]) String() string {
	if *v.target == 0 {
		return "0" // which help does not show as a default
	}
	return v.format(*v.target)
}

func (v quantityValue[T]) Set(text string) (err error) {
	*v.target, err = v.parse(text)
	return err
}

// refuseEmpty is for flags of text with which an unset shell variable would otherwise pass as no flag at all.
func refuseEmpty(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		flag.Value, flag.DefValue = nonEmptyValue{flag.Value}, ""
	}
}

type nonEmptyValue struct{ pflag.Value }

func (v nonEmptyValue) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("the value is empty")
	}
	return v.Value.Set(text)
}

// fileValue is a flag for the one file that a command reads. A second would otherwise take the first one's place unseen.
type fileValue string

func (v *fileValue) Type() string   { return "string" }
func (v *fileValue) String() string { return string(*v) }

func (v *fileValue) Set(text string) error {
	if text == "" {
		return errors.New("the value is empty")
	} else if *v != "" {
		return errors.New("only one file can be given")
	}
	*v = fileValue(text)
	return nil
}
