// Package sharedtest has a database in memory for shared stores, which works in a
// synctest bubble and fails as a real one does.
package sharedtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/fault"
)

// StallLimit is how long a writer waits for the lock before it takes it away.
const StallLimit = 2 * time.Second

type key struct {
	kind backend.Kind
	id   string
}

type version struct {
	value    []byte // nil for a deletion
	revision backend.Revision
}

// history is all that a database has stored of one model.
type history struct {
	records map[key]version
	// commits has each revision's token and keys, from the first on.
	commits []commit
	// changedAt is the database's commitCount after the last change.
	changedAt int64
}

type commit struct {
	token int64
	keys  []key
}

// model is one model's history and lock. It needs Database.mu.
type model struct {
	history
	holder *tx
	// freed is closed when holder changes.
	freed chan struct{}
}

// Database holds any number of models.
type Database struct {
	mu          sync.Mutex
	models      map[string]*model
	heartbeats  map[string]backend.Heartbeat
	commitCount int64
	// restoreCount is the server's ID.
	restoreCount int
	// ahead is how far its clock is from the hosts', as nothing may rely on their agreeing.
	ahead time.Duration
}

// NewDatabase returns an empty one.
func NewDatabase() *Database {
	return &Database{models: map[string]*model{}, heartbeats: map[string]backend.Heartbeat{}, ahead: time.Hour}
}

// getModel needs mu. A model that does not exist has no commit.
func (d *Database) getModel(name string) *model {
	if d.models[name] == nil {
		d.models[name] = &model{history: history{records: map[key]version{}}, freed: make(chan struct{})}
	}
	return d.models[name]
}

// now needs mu.
func (d *Database) now() time.Time { return time.Now().Add(d.ahead).Round(0) }

// MoveClock moves the database's clock alone.
func (d *Database) MoveClock(by time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ahead += by
}

// Save returns a function that puts the database back as it is now.
func (d *Database) Save() (putBack func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	saved, heartbeats := map[string]history{}, maps.Clone(d.heartbeats)
	for name, m := range d.models {
		saved[name] = m.clone()
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for name, m := range d.models {
			m.history = saved[name].clone()
			m.hand(nil)
		}
		d.heartbeats = maps.Clone(heartbeats)
		d.restoreCount++
	}
}

func (h history) clone() history {
	records := make(map[key]version, len(h.records))
	maps.Copy(records, h.records)
	return history{records, slices.Clone(h.commits), h.changedAt}
}

func (m *model) hand(to *tx) {
	close(m.freed)
	m.holder, m.freed = to, make(chan struct{})
}

func (m *model) positionAt(revision backend.Revision) backend.Position {
	if revision == 0 || int(revision) > len(m.commits) {
		return backend.Position{}
	}
	return backend.Position{Revision: revision, Token: m.commits[revision-1].token}
}

func (m *model) position() backend.Position { return m.positionAt(backend.Revision(len(m.commits))) }

func (m *model) update(since backend.Position, now time.Time) backend.Update {
	u := backend.Update{Position: m.position(), Now: now}
	if u.Whole = since.Revision == 0 || m.positionAt(since.Revision) != since; u.Whole {
		u.Diverged = since.Revision > 0
		since.Revision = 0
	}
	for i, c := range m.commits[since.Revision:] {
		for _, k := range c.keys {
			if v := m.records[k]; v.revision == since.Revision+backend.Revision(i)+1 && (v.value != nil || !u.Whole) {
				u.Records = append(u.Records, backend.Record{Kind: k.kind, ID: k.id, Value: v.value})
			}
		}
	}
	return u
}

// Fault is what becomes of a connection's calls.
type Fault int

// The faults.
const (
	None        Fault = iota
	Cut               // every call fails
	LoseCommit        // the next commit does not land, and the connection is then cut
	LoseReply         // the next commit lands, and the connection is then cut
	Freeze            // the next commit waits until the fault is changed
	Hang              // every read blocks until the fault is changed, as on a silent network
	StandbyDown       // each commit is visible, but its outcome is unknown
)

// Connection is one process's [backend.Database].
type Connection struct {
	fault.Tracker
	db *Database
	// db.mu guards these.
	fault     Fault
	markFired func()
	changed   chan struct{}
	callCount int
}

// Connect returns a connection with no fault.
func (d *Database) Connect() *Connection { return &Connection{db: d, changed: make(chan struct{})} }

// Inject sets the connection's fault.
func (c *Connection) Inject(injected Fault) {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	close(c.changed)
	c.fault, c.changed = injected, make(chan struct{})
	if injected != None {
		c.markFired = c.Track(fmt.Sprint("sharedtest.Fault ", injected))
	}
}

// hasFault reports whether one of faults is injected, and if so marks it as fired. It needs db.mu.
func (c *Connection) hasFault(faults ...Fault) bool {
	found := slices.Contains(faults, c.fault)
	if found {
		c.markFired()
	}
	return found
}

var errCut = fmt.Errorf("%w: the connection is cut", backend.ErrUnavailable)

// modelConnection is a [backend.Shared].
type modelConnection struct {
	*Connection
	model *model
}

// OpenModel implements [backend.Database].
func (c *Connection) OpenModel(name string) backend.Shared {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	return modelConnection{c, c.db.getModel(name)}
}

// CallCount returns how many transactions the connection has attempted.
func (c *Connection) CallCount() int {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	return c.callCount
}

// startCall returns the error of a call that cannot reach the database. It needs db.mu.
func (c *Connection) startCall(ctx context.Context) error {
	c.callCount++
	if c.blockDuring(ctx, Hang); c.hasFault(Cut, Hang) {
		return errCut
	}
	return nil
}

func (c modelConnection) Read(ctx context.Context, since backend.Position) (backend.Update, error) {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	if err := c.startCall(ctx); err != nil {
		return backend.Update{}, err
	}
	return c.model.update(since, c.db.now()), nil
}

// blockDuring returns when the connection has another fault or ctx ends. It needs db.mu,
// and releases it while it blocks.
func (c *Connection) blockDuring(ctx context.Context, blocking Fault) {
	for c.hasFault(blocking) && ctx.Err() == nil {
		changed := c.changed
		c.db.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.db.mu.Lock()
	}
}

func (c modelConnection) CheckOutage() error {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	if c.hasFault(Hang) {
		return errCut
	}
	return nil
}

func (c modelConnection) Begin(ctx context.Context, since backend.Position) (backend.Tx, backend.Update, error) {
	d, m := c.db, c.model
	d.mu.Lock()
	defer d.mu.Unlock()
	for err := c.startCall(ctx); err == nil && !c.hasFault(Cut) && ctx.Err() == nil; {
		if m.holder == nil || time.Since(m.holder.began) >= StallLimit {
			m.hand(&tx{c, time.Now()})
			return m.holder, m.update(since, d.now()), nil
		}
		freed, stalled := m.freed, time.After(time.Until(m.holder.began.Add(StallLimit)))
		d.mu.Unlock()
		select {
		case <-freed:
		case <-stalled:
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return nil, backend.Update{}, errCut
}

// Close implements [backend.Database].
func (*Connection) Close() error { return nil }

type tx struct {
	modelConnection
	began time.Time
}

func (t *tx) Rollback(context.Context) {
	t.db.mu.Lock()
	defer t.db.mu.Unlock()
	if t.model.holder == t {
		t.model.hand(nil)
	}
}

func (t *tx) Commit(ctx context.Context, changes []backend.Record) (backend.Position, error) {
	t.db.mu.Lock()
	defer t.db.mu.Unlock()
	t.blockDuring(ctx, Freeze)
	if t.model.holder != t {
		return backend.Position{}, errCut
	}
	t.model.hand(nil)
	if err := t.finishCommit(func() { t.apply(changes) }); err != nil {
		return backend.Position{}, err
	}
	return t.model.position(), nil
}

// finishCommit calls apply unless the connection's fault loses the commit. It needs db.mu.
func (c *Connection) finishCommit(apply func()) error {
	if c.fault == None || c.fault == LoseReply || c.fault == StandbyDown {
		apply()
	}
	if c.fault == None {
		return nil
	}
	c.markFired()
	switch c.fault {
	case Cut, Hang:
		return errCut
	case StandbyDown:
		return backend.ErrUnknown
	}
	c.fault = Cut
	return backend.ErrUnknown
}

func (t *tx) apply(changes []backend.Record) {
	if len(changes) == 0 {
		return
	}
	t.db.commitCount++
	m, c := t.model, commit{token: t.db.commitCount}
	for _, r := range changes {
		c.keys = append(c.keys, key{r.Kind, r.ID})
		m.records[key{r.Kind, r.ID}] = version{r.Value, backend.Revision(len(m.commits) + 1)}
	}
	m.commits, m.changedAt = append(m.commits, c), t.db.commitCount
}
