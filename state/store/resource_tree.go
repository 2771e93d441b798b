package store

import "github.com/chandler-go/chandler/state"

// ResourceTree is a resource with the resources that it owns.
type ResourceTree struct {
	ResourceStatus
	Children []ResourceTree
}

// BuildResourceTrees nests each resource under its owner. The roots are the resources whose
// owner is not in the list, such as those of an application. Siblings keep the list's order.
func BuildResourceTrees(resources []ResourceStatus) []ResourceTree {
	isListed := make(map[state.UID]bool, len(resources))
	for _, r := range resources {
		isListed[r.Ref.UID] = true
	}
	var roots []int
	children := map[state.UID][]int{}
	for index, r := range resources {
		if r.Owner.UID != "" && isListed[r.Owner.UID] {
			children[r.Owner.UID] = append(children[r.Owner.UID], index)
		} else {
			roots = append(roots, index)
		}
	}
	var buildTrees func(indexes []int) []ResourceTree
	buildTrees = func(indexes []int) (trees []ResourceTree) {
		for _, index := range indexes {
			trees = append(trees, ResourceTree{resources[index], buildTrees(children[resources[index].Ref.UID])})
		}
		return trees
	}
	return buildTrees(roots)
}

// DescribeOwner returns the owner's kind and name, or "" if there is none.
func (r ResourceStatus) DescribeOwner() string {
	if r.Owner.UID == "" {
		return ""
	}
	return r.OwnerKind + " " + r.Owner.Name
}

// DescribeStatus returns the status value, and whether the resource is paused or retained.
func (r ResourceStatus) DescribeStatus() string {
	text := string(r.Status.Value)
	if r.Paused {
		text += ", paused"
	}
	if r.Retain {
		text += ", retained"
	}
	return text
}
