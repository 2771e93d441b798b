package statuspage

import (
	"maps"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Resource is the status of one record of a host's own kind.
type Resource struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	Condition
	Labels map[string]string `json:"labels,omitempty"`
	Paused bool              `json:"paused,omitempty"`
	Retain bool              `json:"retain,omitempty"`
	// Resources are those that it owns, in order of kind and name.
	Resources []Resource `json:"resources,omitempty"`
}

// describeResourceTrees returns the trees by the UID of the application that owns them. The
// others have the empty UID.
func describeResourceTrees(records []store.ResourceStatus) map[state.UID][]Resource {
	byApplication := map[state.UID][]Resource{}
	for _, tree := range store.BuildResourceTrees(records) {
		var application state.UID
		if tree.OwnerKind == state.ApplicationKind {
			application = tree.Owner.UID
		}
		byApplication[application] = append(byApplication[application], describeResource(tree))
	}
	return byApplication
}

func describeResource(tree store.ResourceTree) Resource {
	resource := Resource{
		Kind: tree.Kind, Name: tree.Ref.Name, Condition: NewCondition(tree.Status), Labels: tree.Labels, Paused: tree.Paused, Retain: tree.Retain,
	}
	for _, child := range tree.Children {
		resource.Resources = append(resource.Resources, describeResource(child))
	}
	return resource
}

func (s Snapshot) buildResourceTable() introspect.Table {
	return introspect.Table{
		Title: "Resources", Columns: []string{"Kind", "Name", "Owner", "Status", "Labels", "Message"},
		Rows: appendResourceRows(nil, store.BuildResourceTrees(s.ResourceRecords), 0),
	}
}

func appendResourceRows(rows []introspect.Row, trees []store.ResourceTree, depth int) []introspect.Row {
	for _, r := range trees {
		level := NewCondition(r.Status).Level()
		if r.Paused {
			level = max(level, introspect.Pending) // The higher level keeps the row visible in a long table.
		}
		cells := []string{r.Kind, r.Ref.Name, r.DescribeOwner(), r.DescribeStatus(), formatLabels(r.Labels), r.Status.Message}
		rows = appendResourceRows(append(rows, introspect.Row{Level: level, Cells: cells, Depth: depth}), r.Children, depth+1)
	}
	return rows
}

func formatLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, " ")
}
