package introspect

import (
	"strconv"

	"github.com/chandler-go/chandler/worker/internal/tree"
)

// leaders lists the workers that act in only one of several processes.
func leaders(nodes []*tree.Node) Table {
	table := Table{Title: "Leadership", Columns: []string{"Worker", "This process", "Leader", "Term", "Waiting for"}}
	for _, n := range nodes {
		lead := n.Lead
		if lead == nil {
			continue
		}
		level, role, leader := Fine, "follows", lead.Leader
		switch {
		case lead.Self:
			role = "leads"
		case leader == "":
			level, role, leader = Pending, "campaigns", "none is known"
		}
		table.Rows = append(table.Rows, Row{Level: level, Cells: []string{n.Path, role, leader, strconv.FormatInt(lead.Term, 10), lead.WaitingFor}})
	}
	return table
}
