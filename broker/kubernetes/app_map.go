package kubernetes

import (
	"sync"

	"github.com/chandler-go/chandler/state"
)

// appMap has one value for each application. It is safe for concurrent use, and its zero
// value is empty.
type appMap[V any] struct {
	mu    sync.Mutex
	byUID map[state.UID]V
}

// get returns the zero value if app has no entry.
func (m *appMap[V]) get(app state.Ref) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byUID[app.UID]
}

// upsert edits the entry of app, which starts as the zero value.
func (m *appMap[V]) upsert(app state.Ref, edit func(*V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byUID == nil {
		m.byUID = map[state.UID]V{}
	}
	value := m.byUID[app.UID]
	edit(&value)
	m.byUID[app.UID] = value
}

// update does nothing if app has no entry.
func (m *appMap[V]) update(app state.Ref, edit func(*V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, found := m.byUID[app.UID]; found {
		edit(&value)
		m.byUID[app.UID] = value
	}
}

func (m *appMap[V]) delete(app state.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byUID, app.UID)
}
