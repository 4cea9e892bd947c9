package record

import (
	"bytes"
	"strings"
	"testing"
	"testing/iotest"
)

func toPart(t *testing.T, format Format, output string) (string, error) {
	var part bytes.Buffer
	w := NewWriter(&part, Format{Framing: PartFile, Separator: "=>"}, format.Kinds())
	_, err := Copy(w, iotest.HalfReader(strings.NewReader(output)), format)
	if closeErr := w.Close(); closeErr != nil {
		t.Fatal(closeErr)
	}
	return part.String(), err
}

func TestOutputBecomesPartLines(t *testing.T) {
	long := strings.Repeat("x", 300<<10)
	text := func(separator string, fields int) Format {
		return Format{Framing: TextLines, Separator: separator, KeyFields: fields}
	}
	const one, word = "\x03\x00\x00\x00\x01", "\x07\x00\x00\x00\x01"
	for _, c := range []struct {
		format       Format
		output, want string
	}{
		{text("\t", 1), "a\tb\tc\n\nd\re\r\nf", "a=>b\tc\n=>\nd=>\ne=>\nf=>\n"},
		{text("::", 2), "a::b::c\na::b\n:::::\n", "a::b=>c\na::b=>\n::=>:\n"},
		{text(",", 2), long + "," + long + "," + long + ",\n" + long, long + "," + long + "=>" + long + ",\n" + long + "=>\n"},
		{text("::", 1), long + "::" + long, long + "=>" + long + "\n"},
		{Format{Framing: KeyOnlyText, Separator: "\t"}, "a\tb\n" + long + "\t\n", "a\tb\n" + long + "\t\n"},
		{Format{Framing: RawBytes}, "\x00\x00\x00\x02\n\xff\x00\x00\x00\x00", "0a ff=>\n"},
		{Format{Framing: TypedBytes}, word + "k\x06\x40\x08\x00\x00\x00\x00\x00\x00\x02\x01\x01\xff", "k=>3.0\ntrue=>-1\n"},
		{Format{Framing: TypedBytes}, "\x09" + one + "\x08\x00\x00\x00\x01" + word + "a\xff" + "\x00\x00\x00\x00\x02\x01\xab", "[1, [a]]=>01ab\n"},
		{Format{Framing: TypedBytes}, one + "\x0a\x00\x00\x00\x02" + word + "a" + one + word + "p" + one, "1=>{a=1, p=1}\n"},
	} {
		if got, err := toPart(t, c.format, c.output); err != nil || got != c.want {
			t.Errorf("%+v on %.60q: got %.60q, %v; want %.60q", c.format, c.output, got, err, c.want)
		}
	}
}

func TestMalformedBinaryOutputIsExplained(t *testing.T) {
	for _, c := range []struct {
		framing      Framing
		output, want string
	}{
		{RawBytes, "plain text\n", "printing text"},
		{RawBytes, "\xff\xff\xff\xff", "negative"},
		{RawBytes, "\x00\x00\x00\x01k", "ends in the middle"},
		{TypedBytes, "\x0b", "no type code"},
		{TypedBytes, "\x08\x7f\xff\xff\xff", "ends in the middle"},
		{TypedBytes, strings.Repeat("\x09", 5000), "nests deeper"},
	} {
		if _, err := toPart(t, Format{Framing: c.framing}, c.output); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %q", c.output, err, c.want)
		}
	}
}

func TestPairsAreFramedForCommands(t *testing.T) {
	const offset = "\x00\x00\x00\x00\x00\x00\x01\x00"
	long := strings.Repeat("x", 200<<10)
	for _, c := range []struct {
		format           Format
		kinds            Kinds
		key, value, want string
		count            int
	}{
		{Format{Framing: TextLines, Separator: "\t"}, Kinds{}, "key", "v", "key\tv\n", 100_000},
		{Format{Framing: TextLines, Separator: "\t"}, Kinds{}, long, long, long + "\t" + long + "\n", 3},
		{Format{Framing: TextLines, Separator: ","}, Kinds{Offset, Text}, offset, "v", "256,v\n", 100_000},
		{Format{Framing: TextLines, OmitKey: true}, Kinds{Offset, Text}, offset, "v", "v\n", 2},
		{Format{Framing: KeyOnlyText}, Kinds{Text, Null}, "k", "", "k\n", 2},
		{Format{Framing: RawBytes}, Kinds{Offset, Text}, offset, "v", "\x00\x00\x00\x08" + offset + "\x00\x00\x00\x02\x01v", 50_000},
		{Format{Framing: TypedBytes}, Kinds{Offset, Text}, offset, "v", "\x04" + offset + "\x07\x00\x00\x00\x01v", 2},
		{Format{Framing: TypedBytes}, Kinds{Bytes, Typed}, "k", "\x02\x01", "\x00\x00\x00\x00\x01k\x02\x01", 2},
	} {
		var got bytes.Buffer
		w := NewWriter(&got, c.format, c.kinds)
		if w.Write([]byte(c.key), []byte(c.value), c.count) != nil || w.Close() != nil || got.String() != strings.Repeat(c.want, c.count) {
			t.Errorf("%+v: got %d bytes, %.40q; want %d times %.40q", c.format, got.Len(), got.String(), c.count, c.want)
		}
	}
}
