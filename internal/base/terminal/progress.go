package terminal

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/units"
)

// QuietFor is how long work may take before its progress is shown.
const QuietFor = 700 * time.Millisecond

const (
	// A terminal is redrawn as often as an eye can follow. A log gets few enough lines to stay readable.
	redrawEvery    = 100 * time.Millisecond
	plainLineEvery = 2 * time.Second
	// rateWindow is how far back the rate and the time left look.
	rateWindow = 30 * time.Second
	barColumns = 20
)

// Step is how far some work has come.
type Step struct {
	// Label names the work. A new label starts the rate afresh.
	Label string
	// Total is 0 for work that has no measure yet, which gets no bar.
	Done, Total float64
	// Rate words an amount a second. If nil, no rate is shown.
	Rate   func(perSecond float64) string
	Detail string
}

type sample struct {
	at   time.Time
	done float64
}

// Progress shows one line that is redrawn on a terminal, and a plain line now and then elsewhere.
// It is safe for concurrent use.
type Progress struct {
	w      io.Writer
	screen Screen
	now    func() time.Time

	mu      sync.Mutex
	label   string
	samples []sample
	shown   string
	shownAt time.Time
	drawn   bool
}

// NewProgress returns a Progress that writes to w.
func NewProgress(w io.Writer) *Progress { return &Progress{w: w, screen: For(w), now: time.Now} }

// Live reports whether the line is redrawn in place.
func (p *Progress) Live() bool { return p.screen.Live }

// Show updates the line.
func (p *Progress) Show(step Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if step.Label != p.label || step.Total == 0 {
		p.label, p.samples = step.Label, nil
	}
	if !p.screen.Live {
		line := step.Label + ":"
		if step.Total > 0 {
			line += fmt.Sprintf(" %d%%", int(100*step.Done/step.Total))
		}
		line = strings.TrimSuffix(strings.TrimSpace(line+" "+step.Detail), ":")
		if line != p.shown && now.Sub(p.shownAt) >= plainLineEvery {
			p.shown, p.shownAt = line, now
			fmt.Fprintln(p.w, Line(line))
		}
		return
	}
	if p.drawn && now.Sub(p.shownAt) < redrawEvery {
		return
	}
	p.drawn, p.shownAt = true, now
	fmt.Fprint(p.w, "\r", Fit(Line(p.describe(step, now)), p.screen.Width-1), "\x1b[K")
}

func (p *Progress) describe(step Step, now time.Time) string {
	parts := []string{step.Label}
	if step.Total > 0 {
		fraction := min(max(step.Done/step.Total, 0), 1)
		columns := min(barColumns, p.screen.Width/8)
		full := int(fraction * float64(columns))
		parts = append(parts, fmt.Sprintf("%s%s %3d%%", strings.Repeat("█", full), strings.Repeat("░", columns-full), int(100*fraction)))

		p.samples = append(p.samples, sample{now, step.Done})
		for now.Sub(p.samples[0].at) > rateWindow {
			p.samples = p.samples[1:]
		}
		if first := p.samples[0]; step.Done > first.done && now.Sub(first.at) >= time.Second/2 {
			rate := (step.Done - first.done) / now.Sub(first.at).Seconds()
			if step.Rate != nil {
				parts = append(parts, step.Rate(rate))
			}
			seconds := min(max((step.Total-step.Done)/rate, 1), 1e9)
			parts = append(parts, units.Duration(time.Duration(seconds)*time.Second)+" left")
		}
	}
	return strings.TrimSpace(strings.Join(append(parts, step.Detail), "  "))
}

// Clear takes the line off a terminal, to make way for other output.
func (p *Progress) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		p.drawn = false
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}

// Above returns a writer for whole lines, which clears the progress line first.
func (p *Progress) Above() io.Writer { return above{p} }

type above struct{ progress *Progress }

func (a above) Write(text []byte) (int, error) {
	a.progress.Clear()
	return a.progress.w.Write(text)
}
