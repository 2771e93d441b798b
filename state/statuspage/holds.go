package statuspage

import (
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/introspect"
)

// buildHoldTable has a row for the model, for each application with its living storage and
// the resources that it owns directly, and for each other record. It omits records that have no hold.
func (s Snapshot) buildHoldTable() introspect.Table {
	table := introspect.Table{Title: "Holds", Columns: []string{"Record", "Life", "Held by"}}
	addHoldRow(&table, "model", s.operator.Life, s.operator.Holds)
	for _, app := range s.Records {
		holds := slices.Concat(app.Workload.Holds, app.Firewall.Holds)
		for _, item := range app.Storage {
			if item.Life == state.Alive {
				holds = append(holds, item.Holds...)
			} else {
				addHoldRow(&table, item.Ref.String(), item.Life, item.Holds)
			}
		}
		for _, resource := range app.Resources {
			holds = append(holds, resource.Holds...)
		}
		addHoldRow(&table, app.Ref.String(), app.Life, holds)
	}
	for _, item := range s.unownedStorage {
		addHoldRow(&table, item.Ref.String(), item.Life, item.Holds)
	}
	for _, resource := range s.ResourceRecords {
		if resource.OwnerKind != state.ApplicationKind {
			addHoldRow(&table, resource.Kind+" "+resource.Ref.String(), resource.Life, resource.Holds)
		}
	}
	return table
}

func addHoldRow(table *introspect.Table, name string, life state.Life, holds []state.Hold) {
	if len(holds) == 0 {
		return
	}
	level := introspect.Fine
	if life != state.Alive {
		level = introspect.Pending
	}
	holders := make([]string, len(holds))
	for i, hold := range holds {
		holders[i] = string(hold)
	}
	slices.Sort(holders)
	addRow(table, level, name, string(life), strings.Join(slices.Compact(holders), ", "))
}
