package introspect

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// Level says how much a row needs a reader's attention.
type Level int

// The levels, in rising order.
const (
	Fine    Level = iota
	Pending       // on its way
	Failing
)

// Table is one part of the page. All of it is plain text.
type Table struct {
	Title   string
	Columns []string
	// Rows are shown failing first, then pending, and otherwise in this order. In a tree
	// that holds among siblings, by the worst row below each. A table with none is left out.
	Rows []Row
}

// Row is one line of a [Table], with a cell for each column.
type Row struct {
	Level Level
	Cells []string
	// Depth makes the table a tree. A row's parent is the nearest earlier row with a smaller
	// depth. The page indents a row, and shows it only together with its ancestors.
	Depth int
}

const (
	// A cell is folded away past foldAt bytes, and cut at cutAt.
	foldAt = 240
	cutAt  = 8 << 10
)

// query is what a reader asked to see of each table.
type query struct {
	// Filter has words that must all be in a row, in any letter case.
	Filter string
	Rows   int
}

// shownTable is what a query leaves of a table.
type shownTable struct {
	Table
	Total, Matching, Failing, Pending int
}

func (q query) show(table Table) shownTable {
	shown := shownTable{Table: Table{Title: table.Title, Columns: table.Columns}, Total: len(table.Rows)}
	words := strings.Fields(strings.ToLower(q.Filter))
	isMatch := make([]bool, len(table.Rows))
	for index, row := range table.Rows {
		switch row.Level {
		case Failing:
			shown.Failing++
		case Pending:
			shown.Pending++
		}
		isMatch[index] = row.matches(words)
	}
	shown.Rows, shown.Matching = selectRows(table.Rows, isMatch, q.Rows)
	return shown
}

func (r Row) matches(words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join(r.Cells, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// folded is a cell's text: Head is always shown, and Rest on request.
type folded struct{ Head, Rest string }

// fold keeps a long error, or a panic's stack, from swamping the page.
func fold(text string) folded {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) > cutAt {
		text = text[:runeStart(text, cutAt)] + "…"
	}
	head, rest, _ := strings.Cut(text, "\n")
	if len(head) > foldAt {
		at := runeStart(text, foldAt)
		head, rest = text[:at], text[at:]
	}
	return folded{head, rest}
}

func runeStart(text string, at int) int {
	for !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}
