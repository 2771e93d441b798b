// Package tree walks a report.
package tree

import "github.com/chandler-go/chandler/worker"

// Root is the path of the worker that was asked for its report.
const Root = "/"

// Node is one worker in a report.
type Node struct {
	*worker.Report
	// Parent is nil for the root.
	Parent *Node
	// Path is like "/storage/rootfs".
	Path string
	// InDynamic says that the worker, or one above it, is dynamic.
	InDynamic bool
}

// Walk lists the workers level by level, so that those which a host composed
// come before any that it has in their thousands.
func Walk(root worker.Report) []*Node {
	nodes := []*Node{{Report: &root, Path: Root}}
	for i := 0; i < len(nodes); i++ {
		parent := nodes[i]
		for j := range parent.Children {
			child := &parent.Children[j]
			nodes = append(nodes, &Node{Report: child, Parent: parent, Path: Join(parent.Path, child.Name), InDynamic: parent.InDynamic || child.Dynamic})
		}
	}
	return nodes
}

// Join returns the path of a child.
func Join(parent, name string) string {
	if parent == Root {
		return Root + name
	}
	return parent + "/" + name
}
