package report

import (
	_ "embed"
	"html/template"
	"io"

	"example.com/jobtracker/chaos/internal/history"
)

//go:embed page.html
var pageSource string

// WritePage writes the verdict and a timeline as one HTML page, which has no script and loads nothing.
func WritePage(w io.Writer, h *history.History, v *Verdict) error {
	// Parsed here, since every start of the program would otherwise pay for it.
	page, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Verdict
		Setup    history.Setup
		Timeline *timeline
	}{v, h.Setup, drawTimeline(h, v)})
}
