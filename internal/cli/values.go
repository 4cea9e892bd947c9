package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"example.com/jobtracker/internal/base/units"
)

// bytesValue is a flag for a size such as 512M: flags.Var((*bytesValue)(&n), ...).
type bytesValue int64

func (v *bytesValue) Type() string { return "SIZE" }

func (v *bytesValue) String() string {
	if *v == 0 {
		return "0"
	}
	return units.Bytes(int64(*v))
}

func (v *bytesValue) Set(text string) error {
	n, err := units.ParseBytes(text)
	*v = bytesValue(n)
	return err
}

// durationValue is a flag for a duration such as 90m or 1d: flags.Var((*durationValue)(&d), ...).
type durationValue time.Duration

func (v *durationValue) Type() string { return "DURATION" }

func (v *durationValue) String() string {
	if *v == 0 {
		return "0"
	}
	return units.Duration(time.Duration(*v))
}

func (v *durationValue) Set(text string) error {
	d, err := units.ParseDuration(text)
	*v = durationValue(d)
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
