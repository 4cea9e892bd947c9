package logsearch

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxPatternBytes = 1024
	// maxInstructions bounds a pattern once its repeats are written out. A byte of a line costs at most a step for each.
	maxInstructions = 10_000
	// maxSteps is some tens of milliseconds of matching.
	maxSteps = 1 << 21
)

// Pattern is a regular expression for lines of any length. It is for one goroutine.
//
// Package regexp cannot stop in the middle of a line and go on in another call, on another server. So it gets the
// lines that are short, and the others are run through its program here, with a state that fits in a page token.
type Pattern struct {
	library *regexp.Regexp
	program *syntax.Prog
	// visited has, for each instruction, the last step that reached it.
	visited []uint64
	step    uint64
	pending []uint32
}

// Compile takes the syntax of RE2. Its errors are for users.
func Compile(text string, ignoreCase bool) (*Pattern, error) {
	if len(text) > maxPatternBytes {
		return nil, fmt.Errorf("a pattern is at most %d bytes, and this one has %d", maxPatternBytes, len(text))
	}
	if strings.Contains(text, "\n") {
		return nil, errors.New("a pattern is matched against one line at a time, so it cannot hold a newline; join alternatives with |")
	}
	flags, prefix := syntax.Perl, ""
	if ignoreCase {
		flags, prefix = flags|syntax.FoldCase, "(?i)"
	}
	parsed, err := syntax.Parse(text, flags)
	if err != nil {
		return nil, fmt.Errorf("the pattern is not in the syntax of RE2: %s", strings.TrimPrefix(err.Error(), "error parsing regexp: "))
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil || len(program.Inst) > maxInstructions {
		return nil, fmt.Errorf("the pattern has more than %d parts once its repeats are written out; use * or + for a large count", maxInstructions)
	}
	library, err := regexp.Compile(prefix + text)
	return &Pattern{library: library, program: program, visited: make([]uint64, len(program.Inst))}, err
}

// stride is how many bytes may be matched between two looks at the clock.
func (p *Pattern) stride() int { return maxSteps / len(p.program.Inst) }

// matches takes a whole line, without its newline.
func (p *Pattern) matches(line []byte) bool {
	return p.library.Match(bytes.TrimSuffix(line, []byte("\r")))
}

// Match is how far a pattern has come in a line. Its zero value is at the line's start.
type Match struct {
	// Threads are the instructions that the text so far has led to.
	Threads []uint32 `json:",omitempty"`
	// Previous is the last rune, if Begun.
	Previous rune `json:",omitempty"`
	Begun    bool `json:",omitempty"`
	// Held waits for what follows it: the start of a rune, or a "\r" that may belong to the line's end.
	Held []byte `json:",omitempty"`
}

// fits reports whether a match could have come from this pattern.
func (p *Pattern) fits(m Match) bool {
	foreign := func(pc uint32) bool { return int64(pc) >= int64(len(p.program.Inst)) }
	return len(m.Held) < utf8.UTFMax && len(m.Threads) <= len(p.program.Inst) && !slices.ContainsFunc(m.Threads, foreign)
}

// advance takes more of a line, and reports whether that is now known to match. last says that the line ends here.
func (p *Pattern) advance(m *Match, more []byte, last bool) bool {
	const endOfLine = -1
	text := slices.Concat(m.Held, more)
	for len(text) > 0 && string(text) != "\r" && (last || utf8.FullRune(text)) {
		r, size := utf8.DecodeRune(text)
		if p.consume(m, r) {
			return true
		}
		text = text[size:]
	}
	m.Held = text
	return last && p.consume(m, endOfLine)
}

// consume reports whether a match ends before a rune, and otherwise moves the threads past it.
func (p *Pattern) consume(m *Match, r rune) bool {
	previous := rune(-1)
	if m.Begun {
		previous = m.Previous
	}
	here := syntax.EmptyOpContext(previous, r)
	p.step++
	// A match may begin anywhere.
	p.pending = append(append(p.pending[:0], uint32(p.program.Start)), m.Threads...)
	m.Threads, m.Previous, m.Begun = m.Threads[:0], r, true
	for len(p.pending) > 0 {
		pc := p.pending[len(p.pending)-1]
		p.pending = p.pending[:len(p.pending)-1]
		if p.visited[pc] == p.step {
			continue
		}
		p.visited[pc] = p.step
		switch inst := &p.program.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return true
		case syntax.InstAlt, syntax.InstAltMatch:
			p.pending = append(p.pending, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstNop:
			p.pending = append(p.pending, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^here == 0 {
				p.pending = append(p.pending, inst.Out)
			}
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			if inst.MatchRune(r) {
				m.Threads = append(m.Threads, inst.Out)
			}
		case syntax.InstFail:
		}
	}
	return false
}
