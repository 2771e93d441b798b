package exposure

import (
	"maps"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/state"
)

type dependencyKind int

const (
	serviceDependency dependencyKind = iota // the key is the Service's name
	podsDependency                          // the key is the UID of the pods' application
	gatewayDependency                       // the key is the Gateway's namespace/name
)

// dependency identifies objects that an exposure reads and does not own.
type dependency struct {
	kind dependencyKind
	key  string
}

// dependencyIndex finds the exposures to reconcile when a dependency changes.
// The zero value is empty.
type dependencyIndex struct {
	mu sync.Mutex
	// Each of these maps is the inverse of the other.
	dependenciesByApp map[state.Ref][]dependency
	appsByDependency  map[dependency]map[state.Ref]struct{}
}

// replace sets the dependencies of app. With none, it removes app from the index.
func (index *dependencyIndex) replace(app state.Ref, dependencies []dependency) {
	index.mu.Lock()
	defer index.mu.Unlock()
	if slices.Equal(index.dependenciesByApp[app], dependencies) {
		return
	}
	if index.dependenciesByApp == nil {
		index.dependenciesByApp = map[state.Ref][]dependency{}
		index.appsByDependency = map[dependency]map[state.Ref]struct{}{}
	}
	for _, previous := range index.dependenciesByApp[app] {
		delete(index.appsByDependency[previous], app)
		if len(index.appsByDependency[previous]) == 0 {
			delete(index.appsByDependency, previous)
		}
	}
	delete(index.dependenciesByApp, app)
	for _, next := range dependencies {
		if index.appsByDependency[next] == nil {
			index.appsByDependency[next] = map[state.Ref]struct{}{}
		}
		index.appsByDependency[next][app] = struct{}{}
		index.dependenciesByApp[app] = dependencies
	}
}

func (index *dependencyIndex) listDependents(d dependency) []state.Ref {
	index.mu.Lock()
	defer index.mu.Unlock()
	return slices.Collect(maps.Keys(index.appsByDependency[d]))
}
