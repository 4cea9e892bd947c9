package terminal

import (
	"io"
	"strings"
	"unicode/utf8"

	"example.com/jobtracker/internal/base/lazy"
)

var colourCode = lazy.Regexp(`\x1b(\[[0-9;]{0,40}m|(\[[0-9;]{0,40})?$)`)

// Filter passes a program's output on to a terminal with its colours and line redraws, but with nothing
// that moves off the line, retitles the window or asks the terminal to answer.
type Filter struct {
	w      io.Writer
	colour bool
	// held is the start of a character or a colour code that the next write completes.
	held     string
	coloured bool
}

// NewFilter returns a Filter that writes to w. Without colour it drops colour codes.
func NewFilter(w io.Writer, colour bool) *Filter { return &Filter{w: w, colour: colour} }

func (f *Filter) Write(p []byte) (int, error) {
	text := f.held + string(p)
	f.held = ""
	for cut := max(len(text)-utf8.UTFMax+1, 0); cut < len(text); cut++ {
		if !utf8.FullRuneInString(text[cut:]) {
			text, f.held = text[:cut], text[cut:]
		}
	}
	var out strings.Builder
	done := 0
	for _, at := range colourCode().FindAllStringIndex(text, -1) {
		out.WriteString(escape(text[done:at[0]], "\n\r\t\b"))
		switch code := text[at[0]:at[1]]; {
		case !strings.HasSuffix(code, "m"):
			f.held = code + f.held
		case f.colour:
			out.WriteString(code)
			f.coloured = true
		}
		done = at[1]
	}
	out.WriteString(escape(text[done:], "\n\r\t\b"))
	_, err := io.WriteString(f.w, out.String())
	return len(p), err
}

// Close writes what is held back, and ends any colour that was left on.
func (f *Filter) Close() error {
	rest := Line(f.held)
	if f.coloured {
		rest += "\x1b[0m"
	}
	f.held, f.coloured = "", false
	_, err := io.WriteString(f.w, rest)
	return err
}
