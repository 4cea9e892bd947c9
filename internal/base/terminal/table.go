package terminal

import (
	"fmt"
	"io"
	"strings"
)

// Cell is a table's cell with a colour.
type Cell struct {
	Text   string
	Colour Colour
}

// Table aligns rows under a header. It makes every cell safe to print.
type Table struct {
	rows      [][]Cell
	hasHeader bool
}

// NewTable starts a table. With no header it is a list of labels and values.
func NewTable(header ...string) *Table {
	t := &Table{hasHeader: len(header) > 0}
	if t.hasHeader {
		row := make([]Cell, len(header))
		for i, title := range header {
			row[i] = Cell{title, Bold}
		}
		t.rows = append(t.rows, row)
	}
	return t
}

// Row adds a row of Cells, or of anything that fmt prints.
func (t *Table) Row(values ...any) {
	row := make([]Cell, len(values))
	for i, value := range values {
		cell, ok := value.(Cell)
		if !ok {
			cell.Text = fmt.Sprint(value)
		}
		row[i] = Cell{Line(cell.Text), cell.Colour}
	}
	t.rows = append(t.rows, row)
}

// Field adds a bold label and its value to a table with no header, unless the value is "".
func (t *Table) Field(label string, value any) {
	if value != "" {
		t.Row(Cell{label, Bold}, value)
	}
}

// Print writes the table to w.
func (t *Table) Print(w io.Writer) error {
	_, err := io.WriteString(w, t.Render(For(w), 0))
	return err
}

// Render returns the table's lines, cut to a number of columns unless that is 0.
// A column with nothing under its title is left out.
func (t *Table) Render(screen Screen, columns int) string {
	var (
		widths []int
		filled []bool
	)
	for n, row := range t.rows {
		for i, cell := range row {
			if i == len(widths) {
				widths, filled = append(widths, 0), append(filled, false)
			}
			widths[i] = max(widths[i], textWidth(cell.Text))
			filled[i] = filled[i] || cell.Text != "" && (n > 0 || !t.hasHeader || len(t.rows) == 1)
		}
	}
	var out strings.Builder
	for _, row := range t.rows {
		start, written := 0, 0
		for i, cell := range row {
			if !filled[i] || columns > 0 && start >= columns {
				continue
			}
			if text := cell.Text; text != "" {
				if columns > 0 {
					text = Fit(text, columns-start)
				}
				out.WriteString(strings.Repeat(" ", start-written) + screen.Paint(cell.Colour, text))
				written = start + textWidth(text)
			}
			start += widths[i] + 2
		}
		out.WriteByte('\n')
	}
	return out.String()
}
