package keys

import (
	"bytes"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/jobtracker/internal/hadoop/mapreduce/java"
	"example.com/jobtracker/internal/hadoop/mapreduce/record"
)

func specsOf(t *testing.T, options string) []Spec {
	t.Helper()
	specs, _, err := ParseSpecs(options)
	if err != nil {
		t.Fatal(err)
	}
	return specs
}

func TestOrders(t *testing.T) {
	for _, c := range []struct {
		options string
		rising  []string
	}{
		{"-n", []string{"", "-10", "-9.5", "-9", "-.5", "x", "0.05", ".5", "002", "10", strings.Repeat("9", 254), "1" + strings.Repeat("0", 300)}},
		{"-n", []string{"-7x", "-7", "é", "0", "a", "b", "7 ", "007", "7", "7x"}},
		{"-r", []string{"b", "a\x00", "a", ""}},
		{"-k2,2", []string{"z", "z,,z", "z,a", "a,a\x00", "a,b,a"}},
		{"-k2,2r", []string{"a,b", "a,a", "z,,z", "z"}},
		{"-k 2", []string{"z,a", "y,a,a", "x,a,b"}},
		{"-k1.2,1.4", []string{"z", "za,a", "aa,b"}},
		{"-nr -k1,1 -k2,2r", []string{"10,a", "9,b", "9,a"}},
		{"-k1,1 -k2,9n", []string{"a,2", "a,10", "ab,1"}},
	} {
		order := FieldOrder(specsOf(t, c.options), ",")
		for i := 1; i < len(c.rising); i++ {
			if bytes.Compare(order(nil, []byte(c.rising[i-1])), order(nil, []byte(c.rising[i]))) >= 0 {
				t.Errorf("%s: %q should precede %q", c.options, c.rising[i-1], c.rising[i])
			}
		}
	}
}

func TestNumericOrderAgreesWithExactArithmetic(t *testing.T) {
	random, order := rand.New(rand.NewPCG(1, 2)), FieldOrder(specsOf(t, "-n"), "\t")
	pattern := regexp.MustCompile(`^(-?)(\d*)(?:\.(\d*))?`)
	draw := func() ([]byte, *big.Rat) {
		text := make([]byte, 1+random.IntN(6))
		for i := range text {
			text[i] = "--..0001159+e "[random.IntN(14)]
		}
		parts := pattern.FindStringSubmatch(string(text))
		value, _ := new(big.Rat).SetString(parts[1] + "0" + parts[2] + "." + parts[3] + "0")
		return text, value
	}
	for range 20_000 {
		a, x := draw()
		b, y := draw()
		if got := bytes.Compare(order(nil, a), order(nil, b)); got != x.Cmp(y) && (x.Cmp(y) != 0 || !x.IsInt()) {
			t.Fatalf("%q against %q: got %d", a, b, got)
		}
	}
}

func TestFieldPartitionerHashesTheRanges(t *testing.T) {
	const reducers = 1 << 30
	for _, c := range []struct{ options, separator, key, hashed string }{
		{"-k1,2", ".", "a.b.c", "a.b"},
		{"-k3,3 -k1,1", ".", "a.b.c", "ca"},
		{"-k5,5 -k2.2,2.3", ".", "a.bcde", "cd"},
		{"-k1,1", ".", "\xff.b", "\uFFFD"},
		{"-k1,1", ".", "", ""},
		{"-k2,2", "::", "a::b::c", "b:"}, // Hadoop's flaw with a separator of several bytes
	} {
		got := FieldPartitioner(record.Text, specsOf(t, c.options), c.separator, reducers)([]byte(c.key))
		if want := pick(java.HashBytes(0, []byte(c.hashed)), reducers); got != want {
			t.Errorf("%s on %q did not hash %q", c.options, c.key, c.hashed)
		}
	}
	if got := FieldPartitioner(record.Text, nil, "\t", reducers)([]byte("é")); got != 0xe9 {
		t.Errorf("with no options: got %d, want the UTF-16 unit", got)
	}
}

func TestBadSpecs(t *testing.T) {
	for _, options := range []string{"-kx", "-k1,", "-k1.0", "-k1,1b", "-k99999999999"} {
		if _, _, err := ParseSpecs(options); err == nil {
			t.Errorf("%s is accepted", options)
		}
	}
	if _, ignored, _ := ParseSpecs("-rn -k1 -t,"); !slices.Equal(ignored, []string{"-rn", "-t,"}) {
		t.Errorf("ignored %q", ignored)
	}
}
