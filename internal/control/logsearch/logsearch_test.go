package logsearch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"example.com/jobtracker/api"
)

// fakeLog gives its text in chunks of any size. A zero byte in it stands for one that is missing.
type fakeLog struct {
	text   string
	random *rand.Rand
	// running says that more may follow, and lost that its gaps are for good.
	running, lost bool
	bytesRead     int
}

func (l *fakeLog) End() (int64, *api.LogGap, error) { return int64(len(l.text)), nil, nil }

func (l *fakeLog) Read(offset int64) (*api.ReadLogResponse, error) {
	rest := l.text[min(int(offset), len(l.text)):]
	kept := strings.TrimLeft(rest, "\x00")
	data, _, _ := strings.Cut(kept, "\x00")
	data = data[:min(len(data), 1+l.random.IntN(1+len(l.text)/4))]
	missing := int64(len(rest) - len(kept))
	l.bytesRead += len(data)
	response := &api.ReadLogResponse{Data: []byte(data), Offset: offset + missing, End: !l.running && len(data) == len(kept)}
	if missing > 0 {
		response.Gap = &api.LogGap{Offset: offset, SizeBytes: &missing, Lost: l.lost}
	}
	return response, nil
}

// fakePage is full at random, and takes bytes a few at a time.
type fakePage struct {
	strings.Builder
	random *rand.Rand
}

func (p *fakePage) Add(_ int64, data []byte) int {
	n, _ := p.Write(data[:1+p.random.IntN(len(data))])
	return n
}

func (p *fakePage) AddGap(gap *api.LogGap) { fmt.Fprintf(p, "<%d+%d>", gap.Offset, gap.GetSizeBytes()) }
func (p *fakePage) Full() bool             { return p.random.IntN(4) == 0 }

// scanAll goes on, through JSON each time, until the scan ends or has to wait.
func scanAll(t *testing.T, q Query, cursor *Cursor, log *fakeLog) (text string, delay *api.LogGap) {
	t.Helper()
	page := &fakePage{random: log.random}
	for idle := 0; !cursor.Finished() && delay == nil && idle < 20; {
		before, _ := json.Marshal(cursor)
		*cursor = Cursor{}
		if err := json.Unmarshal(before, cursor); err != nil || !q.Accepts(cursor) {
			t.Fatalf("the cursor %s is refused: %v", before, err)
		}
		delay, _ = q.Scan(cursor, log, page)
		if after, _ := json.Marshal(cursor); bytes.Equal(before, after) {
			idle++
		}
	}
	return page.String(), delay
}

// expected does with the whole text in memory what a scan does in pieces.
func expected(text string, pattern *regexp.Regexp, lines, tail int) string {
	first := 0
	if tail > 0 {
		first = max(len(text)-tail, 0)
	}
	var items []string
	var counted []int
	offset, afterGap := first, false
	for _, item := range regexp.MustCompile("\x00+|[^\x00\n]*\n|[^\x00\n]+").FindAllString(text[first:], -1) {
		isGap := item[0] == 0
		if isGap {
			items = append(items, fmt.Sprintf("<%d+%d>", offset, len(item)))
		} else if pattern.MatchString(strings.TrimSuffix(strings.TrimSuffix(item, "\n"), "\r")) {
			if !afterGap {
				counted = append(counted, len(items))
			}
			items = append(items, item)
		}
		offset, afterGap = offset+len(item), isGap
	}
	if lines > 0 && len(counted) >= lines {
		items = items[counted[len(counted)-lines]:]
	}
	return strings.Join(items, "")
}

func query(t *testing.T, pattern string, ignoreCase bool) Query {
	t.Helper()
	if pattern == "" {
		return Query{}
	}
	compiled, err := Compile(pattern, ignoreCase)
	if err != nil {
		t.Fatal(err)
	}
	return Query{Pattern: compiled}
}

func TestAScanInPiecesGivesWhatOneInMemoryWould(t *testing.T) {
	patterns := []string{"", "", "a", "^a", "b$", "^$", `\bab\b`, "a.*b.*a$", "é|€", "^.{3}$", `[^a]b+\r`, `\x{FFFD}`, "(a|ab)(c|bcd)", `\Ba`, "É"}
	words := []string{"a", "a", "b", "b", "c", "A", " ", "\n", "\n", "\r\n", "\r", "é", "€", "\xff", "\xe2\x82"}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var text strings.Builder
		for range random.IntN(60) {
			switch word := words[random.IntN(len(words))]; {
			case seed%3 == 0 && random.IntN(15) == 0:
				text.WriteString("\x00\x00\x00")
			case seed%500 == 1 && random.IntN(8) == 0:
				text.WriteString(strings.Repeat(word, random.IntN(firstWindowBytes/2)))
			default:
				text.WriteString(word)
			}
		}
		pattern, flags := patterns[random.IntN(len(patterns))], []string{"", "(?i)"}[random.IntN(2)]
		q := query(t, pattern, flags != "")
		q.Lines, q.TailBytes = int64(random.IntN(2)*random.IntN(8)), int64(random.IntN(2)*random.IntN(2)*random.IntN(80))
		got, _ := scanAll(t, q, &Cursor{}, &fakeLog{text: text.String(), random: random})
		if want := expected(text.String(), regexp.MustCompile(flags+pattern), int(q.Lines), int(q.TailBytes)); got != want {
			t.Fatalf("seed %d: the last %d lines in %d bytes that match %q in %.300q are %.300q, want %.300q", seed, q.Lines, q.TailBytes, flags+pattern, text.String(), got, want)
		}
	}
}

func TestTheLastLinesAreFoundAcrossWindows(t *testing.T) {
	var text strings.Builder
	for i := range 4 * firstWindowBytes / 8 {
		fmt.Fprintf(&text, "%07d\n", i)
	}
	const inFirst = firstWindowBytes / 8
	for _, lines := range []int{inFirst - 1, inFirst, inFirst + 1, 3 * inFirst, 5 * inFirst} {
		log := &fakeLog{text: text.String(), random: rand.New(rand.NewPCG(1, 0))}
		page, cursor := &roomyPage{}, &Cursor{}
		if _, err := (Query{Lines: int64(lines)}).Scan(cursor, log, page); err != nil || page.String() != log.text[max(len(log.text)-8*lines, 0):] {
			t.Errorf("the last %d lines have %d bytes: %v", lines, page.Len(), err)
		}
		if lines < inFirst && log.bytesRead > 3*(firstWindowBytes+len(log.text)/4) {
			t.Errorf("%d bytes were read for one window", log.bytesRead)
		}
	}
}

type roomyPage struct{ fakePage }

func (p *roomyPage) Add(_ int64, data []byte) int { n, _ := p.Write(data); return n }
func (*roomyPage) Full() bool                     { return false }

func TestAFollowedLineIsMatchedWhole(t *testing.T) {
	q, cursor, log := query(t, "^ab+$", false), &Cursor{}, &fakeLog{random: rand.New(rand.NewPCG(2, 0)), running: true}
	q.Follow, q.Lines = true, 1
	for _, step := range [][2]string{{"ab\nabb\nx", "abb\n"}, {"ab\na", ""}, {"b", ""}, {"b\r", ""}, {"\nab", "abb\r\n"}, {"", "ab"}} {
		log.text, log.running = log.text+step[0], step[0] != ""
		if got, _ := scanAll(t, q, cursor, log); got != step[1] || cursor.Finished() == log.running {
			t.Fatalf("after %q it gives %q, want %q", log.text, got, step[1])
		}
	}
}

func TestAPatientScanStopsBeforeAGapThatMayBeFilled(t *testing.T) {
	q, cursor, log := query(t, "needle", false), &Cursor{}, &fakeLog{text: "needle 1\nnee\x00\x00\x00 2\n", random: rand.New(rand.NewPCG(3, 0))}
	q.Patient = true
	if got, delay := scanAll(t, q, cursor, log); got != "needle 1\n" || delay.GetOffset() != 12 {
		t.Fatalf("got %q and %v", got, delay)
	}
	log.text = "needle 1\nneedle 2\n\x00"
	log.lost = true
	if got, delay := scanAll(t, q, cursor, log); got != "needle 2\n<18+1>" || delay != nil {
		t.Fatalf("got %q and %v", got, delay)
	}
}

func TestBadPatternsAndCursorsAreRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		"a(": "missing closing )", `(a)\1`: "syntax of RE2", "a\nb": "newline", strings.Repeat("a", 1025): "at most 1024 bytes", strings.Repeat("a{1000}", 11): "more than 10000 parts",
	} {
		if _, err := Compile(pattern, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v", pattern, err)
		}
	}
	for _, cursor := range []Cursor{{Phase: finished}, {At: -1}, {To: math.MaxInt64}, {Verdict: 9}, {Match: Match{Threads: []uint32{99}}}, {Match: Match{Held: []byte("long")}}} {
		if query(t, "a", false).Accepts(&cursor) {
			t.Errorf("%+v is accepted", cursor)
		}
	}
}
