package introspect

import (
	"cmp"
	"slices"
)

// maxShownDepth bounds the indentation, so that a long chain does not widen the page.
const maxShownDepth = 8

// rowNode is a row in its tree. In a plain table every row is a child of one root.
type rowNode struct {
	Row
	parent *rowNode
	// children has those that are selected.
	children []*rowNode
	// worstLevel and hasMatch cover the row and its descendants.
	worstLevel Level
	hasMatch   bool
}

// selectRows returns at most limit of the rows that match or have a descendant that does, in the
// order of [Table.Rows], and how many such rows there are.
func selectRows(rows []Row, isMatch []bool, limit int) (selected []Row, candidateCount int) {
	root, nodes := &rowNode{}, make([]rowNode, len(rows))
	previous := root
	for index, row := range rows {
		parent := previous
		for parent != root && parent.Depth >= row.Depth {
			parent = parent.parent
		}
		nodes[index] = rowNode{Row: row, parent: parent, worstLevel: row.Level, hasMatch: isMatch[index]}
		previous = &nodes[index]
	}
	var candidates []*rowNode
	for index := range slices.Backward(nodes) {
		if node := &nodes[index]; node.hasMatch {
			node.parent.hasMatch, node.parent.worstLevel = true, max(node.parent.worstLevel, node.worstLevel)
			candidates = append(candidates, node)
		}
	}

	// An ancestor is earlier than its descendants and no less urgent, so the limit cuts it last.
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b *rowNode) int { return cmp.Compare(b.worstLevel, a.worstLevel) })
	for _, node := range candidates[:min(len(candidates), limit)] {
		node.parent.children = append(node.parent.children, node)
	}
	return root.appendDescendants(nil, 0), len(candidates)
}

func (n *rowNode) appendDescendants(rows []Row, depth int) []Row {
	for _, child := range n.children {
		rows = append(rows, Row{Level: child.Level, Cells: child.Cells, Depth: min(depth, maxShownDepth)})
		rows = child.appendDescendants(rows, depth+1)
	}
	return rows
}
