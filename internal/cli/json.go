package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/daemon/auth"
)

// writeJSON prints a message, or any value that encoding/json takes, indented.
func writeJSON(w io.Writer, value any) error { return encodeJSON(w, value, "  ") }

// writeJSONLine prints one value of a stream.
func writeJSONLine(w io.Writer, value any) error { return encodeJSON(w, value, "") }

// writeJSONRows prints an array with a job on each line, so that a long list needs little memory.
func writeJSONRows(w io.Writer, jobs []*api.Job) error {
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	fmt.Fprint(out, "[")
	for i, job := range jobs {
		var line bytes.Buffer
		if err := writeJSONLine(&line, job); err != nil {
			return err
		}
		if i > 0 {
			fmt.Fprint(out, ",\n ")
		}
		fmt.Fprintf(out, "%s", bytes.TrimSpace(line.Bytes()))
	}
	fmt.Fprint(out, "]\n")
	return out.Flush()
}

func encodeJSON(w io.Writer, value any, indent string) error {
	if message, ok := value.(proto.Message); ok {
		value = plain(message)
	}
	var encoded, safe bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON escapes only some of the characters that steer a terminal.
	for _, r := range encoded.String() {
		if r != '\n' && terminal.Steers(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := w.Write(safe.Bytes())
	return err
}

// object is a JSON object that keeps the order of its members.
type object []member

type member struct {
	name  string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	out := bytes.NewBufferString("{")
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for i, m := range o {
		if i > 0 {
			out.WriteByte(',')
		}
		fmt.Fprintf(out, "%q:", m.name)
		if err := encoder.Encode(m.value); err != nil {
			return nil, err
		}
	}
	return append(out.Bytes(), '}'), nil
}

// plain renders a message for scripts, which protojson does not suit: every field is present under its
// snake_case name, integers are numbers, durations are seconds, and what is unset is null.
// A spec loses its secrets here, since the local runner and servers of the release leave them in.
func plain(message proto.Message) any {
	m := message.ProtoReflect()
	if !m.IsValid() {
		return nil
	}
	switch known := message.(type) {
	case *timestamppb.Timestamp:
		return known.AsTime().Format(time.RFC3339Nano)
	case *durationpb.Duration:
		return known.AsDuration().Seconds()
	case *api.JobSpec:
		m = auth.RedactSpec(known).ProtoReflect()
	}
	return plainFields(m)
}

// plainWithSecrets is plain for a job whose secrets have been asked for.
func plainWithSecrets(job *api.Job) object {
	out := plainFields(job.ProtoReflect())
	out[slices.IndexFunc(out, func(m member) bool { return m.name == "spec" })].value = plainFields(job.GetSpec().ProtoReflect())
	return out
}

func plainFields(m protoreflect.Message) object {
	fields := m.Descriptor().Fields()
	out := make(object, fields.Len())
	for i := range out {
		out[i] = member{string(fields.Get(i).Name()), plainField(m, fields.Get(i))}
	}
	return out
}

func plainList[M proto.Message](messages []M) []any {
	out := make([]any, len(messages))
	for i, message := range messages {
		out[i] = plain(message)
	}
	return out
}

func plainField(m protoreflect.Message, field protoreflect.FieldDescriptor) any {
	value := m.Get(field)
	switch {
	case field.IsList():
		out := make([]any, value.List().Len())
		for i := range out {
			out[i] = plainValue(field, value.List().Get(i))
		}
		return out
	case field.IsMap():
		out := map[string]any{}
		for key, entry := range value.Map().Range {
			out[key.String()] = plainValue(field.MapValue(), entry)
		}
		return out
	case field.HasPresence() && !m.Has(field):
		return nil
	}
	return plainValue(field, value)
}

func plainValue(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch field.Kind() {
	case protoreflect.MessageKind:
		// A step's spec has lost its secrets with its workflow's, or is to keep them.
		if field.FullName() == "jobtracker.v1.Step.spec" {
			return plainFields(value.Message())
		}
		return plain(value.Message().Interface())
	case protoreflect.EnumKind:
		known := field.Enum().Values().ByNumber(value.Enum())
		switch {
		case known == nil:
			return value.Enum()
		case strings.HasSuffix(string(known.Name()), "_UNSPECIFIED"):
			return nil
		}
		return known.Name()
	}
	return value.Interface()
}

func (a *app) jsonFlag(flags *pflag.FlagSet) {
	flags.BoolVar(&a.json, "json", false, "print the result, or the error, as JSON")
}
