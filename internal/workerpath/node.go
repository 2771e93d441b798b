// Package workerpath tracks each worker's position in the tree of owners, from which
// its path, its logger and its inherited values follow.
package workerpath

import (
	"context"
	"log/slog"
	"sync/atomic"
)

// Key finds, in a context, the *Node of the function that was given it.
type Key struct{}

// Node is a worker's position in the tree. A worker runs before it has an owner, so
// everything is computed on demand. A nil Node is the root, and the zero Node has no
// owner yet. A Node must not be copied once it is used.
type Node struct {
	owner atomic.Pointer[Node]
	// name is what the owner calls the worker. It is empty if the two share a path.
	name string
	// settings is nil in all but a supervisor's node and the node of WithValue.
	settings *settings
}

type settings struct {
	rootName string
	logger   *slog.Logger
	value    any
}

// FromContext returns the node of the worker that was given ctx, or nil.
func FromContext(ctx context.Context) *Node {
	n, _ := ctx.Value(Key{}).(*Node)
	return n
}

// NewContext returns a context in which FromContext finds n.
func NewContext(ctx context.Context, n *Node) context.Context {
	return context.WithValue(ctx, Key{}, n)
}

// Configure sets the path that n has while it has no owner, and the destination of the
// log lines below n. Call it before n is shared.
func (n *Node) Configure(rootName string, logger *slog.Logger) {
	n.settings = &settings{rootName: rootName, logger: logger}
}

// NewChild returns a node that n owns.
func (n *Node) NewChild(name string) *Node {
	child := &Node{name: name}
	child.owner.Store(n)
	return child
}

// SetOwner moves n under the worker that was given ctx, and reports whether it did. It
// refuses an owner that is n or below n, as when a child waits for its own supervisor.
func (n *Node) SetOwner(ctx context.Context) (moved bool) {
	owner := FromContext(ctx)
	for ancestor := owner; ancestor != nil; ancestor = ancestor.owner.Load() {
		if ancestor == n {
			return false
		}
	}
	if owner != nil {
		n.owner.Store(owner)
	}
	return owner != nil
}

// Path returns the names from the outermost owner down to n.
func (n *Node) Path() string {
	if n == nil {
		return ""
	}
	path := Join(n.owner.Load().Path(), n.name)
	if path == "" && n.settings != nil {
		return n.settings.rootName
	}
	return path
}

// Join joins two paths, either of which may be empty.
func Join(parent, name string) string {
	if parent == "" || name == "" {
		return parent + name
	}
	return parent + "/" + name
}

// WithValue returns a context whose worker, and every worker that it comes to own,
// inherits value. Unlike a context's own values, it reaches a supervisor's children.
func WithValue(ctx context.Context, value any) context.Context {
	n := FromContext(ctx).NewChild("")
	n.settings = &settings{value: value}
	return NewContext(ctx, n)
}

// FindValue returns the nearest value of type T that the worker of ctx inherits, and the
// worker's path relative to that call of WithValue.
func FindValue[T any](ctx context.Context) (value T, relativePath string, found bool) {
	for n := FromContext(ctx); n != nil; n = n.owner.Load() {
		if n.settings != nil {
			if value, found = n.settings.value.(T); found {
				return value, relativePath, true
			}
		}
		relativePath = Join(n.name, relativePath)
	}
	return value, "", false
}
