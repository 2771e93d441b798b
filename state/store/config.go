package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/internal/encryption"
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// Model identifies a new store's model. The name defaults to "default" and
	// the UUIDs to random ones. An existing store must match the fields that are
	// set, so that one model is never taken for another.
	Model state.Model
	// MustExist makes opening fail with NotFound where it would make a new model.
	MustExist bool
	// AwaitUnits says that a units provisioner will run. Once one has started, no
	// storage is made for a spec before its broker has had the chance to refuse it.
	// With AwaitUnits, that holds from the moment that the store opens.
	AwaitUnits bool
	// Keys encrypt the records in the state file, the database and backups. Each key decrypts, and
	// the first encrypts. If the model is stored under another key or none, opening it encrypts every
	// record with the first key, and erases the previous ones, unless it is stored under a key from
	// [StageKey]. Default: no encryption. See docs/state.md#secrets-at-rest.
	Keys []Key
	// TraceParent returns the W3C traceparent of a context, as provision/tracing.TraceParent does.
	// A write that changes or removes a resource stores it, so that the passes on any replica
	// link to the span of that edit. Default: none.
	TraceParent func(context.Context) string

	// Replica names this process to those who ask who leads. Default: the machine's
	// name and the process ID.
	Replica string
	// Lease is how long a shared store waits for a leader that has gone silent. It must
	// be at least a second. Default 5 s.
	Lease time.Duration
	// StallLimit is how long a shared store waits for a process that has gone silent in
	// the middle of a write. It must be at most half the lease. Default: two fifths of it.
	StallLimit time.Duration
	// Logger hears once of each thing that [Store.Lead] waits for, and when a shared store
	// gets or loses the lead. Default: the supervisor's in [Store.LeadWorkers], or else
	// worker.Logger of Lead's context.
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	switch c := c.WithDefaults(); {
	case c.Lease < time.Second:
		return invalid.Errorf("Lease %v: must be at least a second", c.Lease)
	case c.StallLimit < 0 || c.StallLimit > c.Lease/2:
		return invalid.Errorf("StallLimit %v: must be positive, and at most half the lease of %v", c.StallLimit, c.Lease)
	}
	return cmp.Or(encryption.ValidateKeys(c.Keys), c.newModel().Validate())
}

// WithDefaults fills in what is not set, but for the model and the logger.
func (c Config) WithDefaults() Config {
	if c.Replica == "" {
		machine, _ := os.Hostname() // The process ID alone will do.
		c.Replica = fmt.Sprintf("%s/%d", machine, os.Getpid())
	}
	c.Lease = cmp.Or(c.Lease, 5*time.Second)
	c.StallLimit = cmp.Or(c.StallLimit, c.Lease*2/5)
	return c
}

// DefaultModel is the name of a model that is given none.
const DefaultModel = "default"

func (c Config) newModel() state.Model {
	return c.modelOr(state.Model{Name: DefaultModel, UUID: state.NewUID(), ControllerUUID: state.NewUID()})
}

// checkModel returns a NotValid error unless m has each field of c.Model that is set.
func (c Config) checkModel(m state.Model) error {
	if expected := c.modelOr(m); expected != m {
		return invalid.Errorf("%w %s, not %s", storehooks.ErrOtherModel, describeModel(m), describeModel(expected))
	}
	return nil
}

func (c Config) modelOr(m state.Model) state.Model {
	return state.Model{
		Name:           cmp.Or(c.Model.Name, m.Name),
		UUID:           cmp.Or(c.Model.UUID, m.UUID),
		ControllerUUID: cmp.Or(c.Model.ControllerUUID, m.ControllerUUID),
	}
}
