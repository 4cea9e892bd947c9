package hadoopio

import (
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/model/ids"
)

func unhex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// The bytes in these tests were written by Hadoop 3.4.2.
func TestVLongsAreHadoops(t *testing.T) {
	for n, want := range map[int64]string{0: "00", 127: "7f", 128: "8f80", 255: "8fff", 256: "8e0100", -1: "ff", -112: "90", -113: "8770", -256: "87ff", -257: "860100",
		4294967296: "8b0100000000", math.MaxInt64: "887fffffffffffffff", math.MinInt64: "807fffffffffffffff"} {
		r := Reader{Rest: unhex(t, want)}
		if got := hex.EncodeToString(AppendVLong(nil, n)); got != want || r.VLong() != n || r.Err != nil || len(r.Rest) > 0 {
			t.Errorf("%d is written as %s, want %s; reading leaves %+v", n, got, want, r)
		}
	}
}

const (
	writableFile = "48445453000105616c6961730269640870617373776f7264046b696e6406686f73743a3101046e616d6506736563726574"
	protobufFile = "4844545301370a250a05616c696173121c0a026964120870617373776f72641a046b696e642206686f73743a31120e0a046e616d651a06736563726574"
)

func TestTokenFilesAreHadoops(t *testing.T) {
	want := &yarnpb.Credentials{Tokens: []*yarnpb.CredentialsKV{{Alias: new("alias"), Token: NewToken("kind", "host:1", []byte("id"), []byte("password"))}},
		Secrets: []*yarnpb.CredentialsKV{{Alias: new("name"), Secret: []byte("secret")}}}
	for _, file := range []string{writableFile, protobufFile} {
		data := unhex(t, file)
		if got, err := ParseCredentials(data); err != nil || !proto.Equal(got, want) {
			t.Errorf("%s is read as %v, %v", file, got, err)
		}
		for size := 1; size < len(data); size++ {
			if _, err := ParseCredentials(data[:size]); err == nil {
				t.Errorf("the first %d bytes of %s pass for a file", size, file)
			}
		}
	}
	if got := hex.EncodeToString(FormatCredentials(want)); got != writableFile {
		t.Errorf("wrote %s", got)
	}
	for data, want := range map[string]string{"HDTS\x02": "format 2", "junk": "HDTS", "HDTS\x00\x88\x7f\xff\xff\xff\xff\xff\xff\xff": "too soon", strings.Repeat("x", maxTokenFileBytes+1): "limit"} {
		if _, err := ParseCredentials([]byte(data)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.20q gives %v, want %q", data, err, want)
		}
	}
}

func TestAttemptsAreContainers(t *testing.T) {
	for attempt, want := range map[string]string{
		"attempt_202601310900_0042_m_000000_0":   "container_202601310900_0042_01_000001 appattempt_202601310900_0042_000001 application_202601310900_0042",
		"attempt_202601310900_12345_c_000000_99": "container_202601310900_12345_100_000002 appattempt_202601310900_12345_000100 application_202601310900_12345",
	} {
		native, err := ids.ParseAttempt(attempt)
		c, words := ContainerFor(native), strings.Fields(want)
		if got := fmt.Sprint(c, c.Attempt, c.Attempt.Application); err != nil || got != want || ContainerOf(c.Proto()).Native() != native {
			t.Errorf("%s is %s, and then %s (%v)", attempt, got, c.Native(), err)
		}
		if application, err := ParseApplicationID(words[2]); err != nil || application != c.Attempt.Application {
			t.Errorf("%s is read as %s (%v)", words[2], application, err)
		}
	}
	if c := (ContainerID{AttemptID{ApplicationID{5, 1}, 1}, 17<<40 | 5}); c.String() != "container_e17_5_0001_01_000005" {
		t.Errorf("an epoch is written as %s", c)
	}
	for _, id := range []string{"", "1_1", "application_1", "application_1_1_1", "application_1_-1", "application_1_2147483648"} {
		if c, err := ParseApplicationID(id); err == nil {
			t.Errorf("%q is read as %s", id, c)
		}
	}
}

// Whatever is accepted must come back the same after it is written.
func FuzzFormats(f *testing.F) {
	for _, seed := range [][]byte{unhex(f, writableFile), unhex(f, protobufFile), []byte("application_5_0001")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if credentials, err := ParseCredentials(data); err == nil {
			file := FormatCredentials(credentials)
			if again, err := ParseCredentials(file); len(file) <= maxTokenFileBytes && (err != nil || string(FormatCredentials(again)) != string(file)) {
				t.Errorf("%v comes back as %v, %v", credentials, again, err)
			}
		}
		n := (&Reader{Rest: data}).VLong()
		if again := (&Reader{Rest: AppendVLong(nil, n)}).VLong(); again != n {
			t.Errorf("%d comes back as %d", n, again)
		}
		comesBack(t, string(data), ParseApplicationID)
	})
}

func comesBack[ID comparable](t *testing.T, text string, parse func(string) (ID, error)) {
	if id, err := parse(text); err == nil {
		if again, err := parse(fmt.Sprint(id)); err != nil || again != id {
			t.Errorf("%v comes back as %v, %v", id, again, err)
		}
	}
}
