package sharedtest

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
)

// ListNames implements [backend.Database].
func (c *Connection) ListNames(ctx context.Context) (names []string, _ error) {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	if err := c.startCall(ctx); err != nil {
		return nil, err
	}
	for name, m := range c.db.models {
		if len(m.commits) > 0 {
			names = append(names, name)
		}
	}
	return names, nil
}

// DeleteModel implements [backend.Database].
func (c *Connection) DeleteModel(ctx context.Context, name, uuid string) error {
	return c.deleteModel(ctx, name, func(m *model) error {
		if m.records[key{"model", uuid}].value == nil {
			return errors.NotFoundf("model %s", uuid)
		}
		return nil
	})
}

// DeleteModelAt implements [backend.Database].
func (c *Connection) DeleteModelAt(ctx context.Context, name string, position backend.Position) error {
	return c.deleteModel(ctx, name, func(m *model) error {
		if m.position() != position {
			return backend.ErrConflict
		}
		return nil
	})
}

func (c *Connection) deleteModel(ctx context.Context, name string, check func(*model) error) error {
	c.db.mu.Lock()
	defer c.db.mu.Unlock()
	if err := c.startCall(ctx); err != nil {
		return err
	}
	m := c.db.getModel(name)
	if err := check(m); err != nil {
		return err
	}
	return c.finishCommit(func() {
		c.db.commitCount++
		m.history = history{records: map[key]version{}, changedAt: c.db.commitCount}
		m.hand(nil)
	})
}

// Poll implements [backend.Database].
func (c *Connection) Poll(ctx context.Context, cursor string, names []string) (backend.PollResult, error) {
	d := c.db
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := c.startCall(ctx); err != nil {
		return backend.PollResult{}, err
	}
	result := backend.PollResult{
		Now: d.now(), ServerID: strconv.Itoa(d.restoreCount), Cursor: strconv.FormatInt(d.commitCount, 10),
		Heartbeats: slices.Collect(maps.Values(d.heartbeats)), Positions: map[string]backend.Position{},
	}
	for _, name := range names {
		result.Positions[name] = d.getModel(name).position()
	}
	if since, err := strconv.ParseInt(cursor, 10, 64); err == nil && since < d.commitCount {
		for name, m := range d.models {
			if m.changedAt > since {
				result.Positions[name] = m.position()
			}
		}
	}
	return result, nil
}

// WriteHeartbeat implements [backend.Database].
func (c *Connection) WriteHeartbeat(ctx context.Context, heartbeat backend.Heartbeat) (backend.HeartbeatResult, error) {
	d := c.db
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := c.startCall(ctx); err != nil {
		return backend.HeartbeatResult{}, err
	}
	heartbeat.Expires = d.now().Add(heartbeat.Lease)
	c.blockDuring(ctx, Freeze)
	err := c.finishCommit(func() { d.heartbeats[heartbeat.Session.Replica] = heartbeat })
	return backend.HeartbeatResult{Expires: heartbeat.Expires, ServerID: strconv.Itoa(d.restoreCount)}, err
}
