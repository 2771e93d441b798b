package backend

import (
	"context"
	"time"
)

// Database is one process's access to all the models that replicas share. It is safe for
// concurrent use. Each call gives up as those of [Shared] do.
type Database interface {
	// OpenModel returns the backend of a model, which need not exist. It makes no request.
	OpenModel(name string) Shared

	// ListNames returns the names of all the models.
	ListNames(ctx context.Context) ([]string, error)

	// DeleteModel deletes all of a model. It fails with NotFound unless the model has that UUID.
	DeleteModel(ctx context.Context, name, uuid string) error

	// DeleteModelAt deletes all of a model without reading its records. It fails with
	// [ErrConflict] unless the model's last commit is position.
	DeleteModelAt(ctx context.Context, name string, position Position) error

	// Poll returns, as of one moment, every replica's heartbeat and the positions of two sets of
	// models: those named, and those that have changed since the poll that returned cursor.
	// With an empty cursor the second set is empty.
	Poll(ctx context.Context, cursor string, names []string) (PollResult, error)

	// WriteHeartbeat durably replaces the replica's heartbeat, unless the stored one has a later
	// epoch. It ignores heartbeat.Expires, and sets that to the database's time plus the lease.
	WriteHeartbeat(ctx context.Context, heartbeat Heartbeat) (HeartbeatResult, error)

	// Close frees the connections. The models must have been closed.
	Close() error
}

// SessionID names a period during which one process's heartbeat never lapsed.
type SessionID struct {
	// Replica is random for each process.
	Replica string `json:"replica"`
	Epoch   int64  `json:"epoch"`
}

// Heartbeat renews every lease of one session. Its JSON is part of the stored format.
type Heartbeat struct {
	Session SessionID     `json:"session"`
	Lease   time.Duration `json:"lease"`
	Expires time.Time     `json:"-"`
	// LeadsModels says that the replica accepts a share of the models.
	LeadsModels bool `json:"leadsModels,omitempty"`
	// EndedTerms has the sorted IDs of the session's terms whose leases could not be released.
	EndedTerms []string `json:"endedTerms,omitempty"`
}

// HeartbeatResult is the result of [Database.WriteHeartbeat].
type HeartbeatResult struct {
	Expires time.Time
	// ServerID is as in [PollResult].
	ServerID string
}

// PollResult is the result of [Database.Poll].
type PollResult struct {
	// Now is the database's time, no later than the moment that the result describes.
	Now time.Time
	// ServerID changes whenever commits may have been lost, as in a restart or a promotion.
	// A cursor from another ServerID is meaningless.
	ServerID   string
	Cursor     string
	Heartbeats []Heartbeat
	// Positions has the zero position for a model that does not exist.
	Positions map[string]Position
}
