package java

import (
	"math"
	"testing"
)

func TestFloatsPrintAsInJava(t *testing.T) {
	for f, want := range map[float64]string{
		3: "3.0", 0: "0.0", -1.5: "-1.5", 0.001: "0.001", 0.0001: "1.0E-4", 9999999: "9999999.0", 1e7: "1.0E7",
		-2.5e-9: "-2.5E-9", 20000000.75: "2.000000075E7", math.Inf(-1): "-Infinity", math.SmallestNonzeroFloat64: "4.9E-324",
	} {
		if got := string(AppendFloat(nil, f, 64)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestParseDouble(t *testing.T) {
	for text, want := range map[string]float64{" 1.5 ": 1.5, "+2d": 2, ".5f": 0.5, "1e3": 1000, "-Infinity": math.Inf(-1), "1e999": math.Inf(1), "0x1p3": 8} {
		if got, ok := ParseDouble(text); !ok || got != want {
			t.Errorf("%q: got %v, %v", text, got, ok)
		}
	}
	for _, text := range []string{"", "-", "inf", "nan", "1,5", "1_0", "0x10", "d", "--1"} {
		if got, ok := ParseDouble(text); ok {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestHashes(t *testing.T) {
	if got := HashString([]byte("hello")); got != 99162322 {
		t.Errorf("hello: %d", got)
	}
	if got := HashString([]byte("😀")); got != 31*0xd83d+0xde00 {
		t.Errorf("a surrogate pair: %d", got)
	}
	data, want := []byte("caf\xc3\xa9 \xff\x80 and more"), int32(1)
	for _, b := range data {
		want = 31*want + int32(int8(b))
	}
	if got := HashBytes(1, data); got != want {
		t.Errorf("bytes: got %d, want %d", got, want)
	}
}

func TestMalformedSequencesBecomeOneReplacementEach(t *testing.T) {
	for text, want := range map[string]string{
		"a\xffb": "a\uFFFDb", "\xe2\x82": "\uFFFD", "\xe2\x82x": "\uFFFDx", "\xc0\x80": "\uFFFD\uFFFD",
		"\xed\xa0\x80": "\uFFFD", "\xf0\x9f\x98!": "\uFFFD!", "\xf4\x90": "\uFFFD\uFFFD", "é": "é",
	} {
		if got := string(ValidUTF8([]byte(text), new([]byte))); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestStringsCompareByUTF16(t *testing.T) {
	rising := []string{"", "a", "ab", "\ud7ff", "😀", "\ue000", "\uffff"}
	for i := 1; i < len(rising); i++ {
		if CompareStrings([]byte(rising[i-1]), []byte(rising[i])) != -1 || CompareStrings([]byte(rising[i]), []byte(rising[i-1])) != 1 {
			t.Errorf("%q should precede %q", rising[i-1], rising[i])
		}
	}
}
