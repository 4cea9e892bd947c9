// Package terminal writes for people at a terminal: colour, tables and progress. Text from users and tasks
// passes through it so that it cannot steer the terminal.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"
)

// Colour is an ANSI style.
type Colour string

// The styles in use.
const (
	Plain  Colour = ""
	Bold   Colour = "1"
	Dim    Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Cyan   Colour = "36"
)

// Screen says what an output can show. The zero value is a pipe or a file.
type Screen struct {
	// Live means that the cursor can be moved.
	Live          bool
	Colour        bool
	Width, Height int
}

// file is an *os.File, or a writer that stands for one.
type file interface{ Fd() uintptr }

// IsTerminal reports whether w is a terminal of any kind.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(file)
	return ok && term.IsTerminal(int(file.Fd()))
}

// For describes the output w, heeding NO_COLOR and TERM=dumb.
func For(w io.Writer) Screen {
	file, ok := w.(file)
	if !ok || !IsTerminal(w) || os.Getenv("TERM") == "dumb" {
		return Screen{}
	}
	screen := Screen{Live: true, Colour: os.Getenv("NO_COLOR") == "", Width: 80, Height: 24}
	if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		screen.Width, screen.Height = width, height
	}
	return screen
}

// Paint colours text that is already safe to print.
func (s Screen) Paint(colour Colour, text string) string {
	if !s.Colour || colour == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

// Steers reports whether a character controls a terminal or reorders text, rather than showing.
func Steers(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == '\u2028' || r == '\u2029'
}

// Line makes text safe to print on one line, by spelling out its control characters.
func Line(text string) string { return escape(text, "") }

// Lines is like Line, but keeps line breaks and tabs.
func Lines(text string) string { return escape(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t") }

func escape(text, keep string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case Steers(r) && !strings.ContainsRune(keep, r):
			out.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		default:
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

// narrow does not follow the locale, since few terminals draw the ambiguous characters, such as … and █, wide.
var narrow = runewidth.Condition{StrictEmojiNeutral: true}

func textWidth(text string) int { return narrow.StringWidth(text) }

// Fit shortens text to a number of columns.
func Fit(text string, columns int) string { return narrow.Truncate(text, columns, "…") }
