package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// This file is the store's part of package remote.

const (
	// ErrFenced is the kind of error for a call by an agent whose name a later process has taken.
	ErrFenced = errors.ConstError("fenced by a later session")
	// ErrSessionEnded is the kind of error for a call in an agent's session that is over. Unlike
	// after [ErrFenced], the same process can open another session.
	ErrSessionEnded = errors.ConstError("the session has ended")
)

// ModelOperator names the model operator provisioner in an [AgentScope].
const ModelOperator Provisioner = "modeloperator"

// AgentScope is the set of records that an agent provisions.
type AgentScope struct {
	Provisioners []Provisioner
	// Kinds are kinds of resource.
	Kinds []string
	// Machine, if set, limits [Storage] to the records whose scope is that machine.
	Machine string
}

// Validate returns a NotValid error that names the first bad field.
func (s AgentScope) Validate() error {
	known := append(slices.Clip(provisioners), ModelOperator)
	for _, provisioner := range s.Provisioners {
		if !slices.Contains(known, provisioner) {
			return invalid.Errorf("provisioner %q: must be one of %q", provisioner, known)
		}
	}
	for _, kind := range s.Kinds {
		if state.Hold(kind).Validate() != nil || slices.Contains(reservedKinds, kind) {
			return invalid.Errorf("kind %.80q: must be the name of a kind of resource", kind)
		}
	}
	return state.Scope{Machine: s.Machine}.Validate()
}

func (s AgentScope) toStored() rules.AgentScope {
	stored := rules.AgentScope{Kinds: slices.Sorted(slices.Values(s.Kinds)), Machine: s.Machine}
	stored.Units, stored.Storage = slices.Contains(s.Provisioners, Units), slices.Contains(s.Provisioners, Storage)
	stored.Firewall, stored.ModelOperator = slices.Contains(s.Provisioners, Firewall), slices.Contains(s.Provisioners, ModelOperator)
	return stored
}

// Equal ignores the order of Provisioners and Kinds.
func (s AgentScope) Equal(other AgentScope) bool { return s.toStored().Equal(other.toStored()) }

// IncludesStorage reports whether Machine allows storage of the given scope.
func (s AgentScope) IncludesStorage(scope state.Scope) bool {
	return rules.AgentScope{Machine: s.Machine}.IncludesStorage(scope)
}

// AgentConfig configures an [AgentSession].
type AgentConfig struct {
	// Agent is the name, which one session of the model has at a time.
	Agent string
	Scope AgentScope
	// Process identifies the agent's process across its sessions.
	Process state.UID
	// Epoch is that of the process's previous session, or zero for its first.
	Epoch int64
	// Lease is how long a shared store keeps the session without a call of [AgentSession.Renew].
	Lease time.Duration
}

// Validate returns a NotValid error that names the first bad field.
func (c AgentConfig) Validate() error {
	const maxEpoch = 1 << 53
	switch {
	case c.Epoch < 0 || c.Epoch > maxEpoch:
		return invalid.Errorf("epoch %d: must be from 0 to %d", c.Epoch, int64(maxEpoch))
	case c.Lease <= 0:
		return invalid.Errorf("Lease %v: must be positive", c.Lease)
	}
	return cmp.Or(validateAgentName(c.Agent), c.Process.Validate(), c.Scope.Validate())
}

func validateAgentName(agent string) error {
	const maxLength = 253
	if agent == "" || len(agent) > maxLength || !utf8.ValidString(agent) || strings.ContainsFunc(agent, unicode.IsControl) {
		return invalid.Errorf("agent %.80q: must be 1 to %d bytes of text, with no control character", agent, maxLength)
	}
	return nil
}

// AgentSession is one period in which a process provisions a model under an agent's name. It
// is to an agent what a term is to a leader, but any replica can serve it.
type AgentSession struct {
	// ID is random.
	ID state.UID
	// Epoch orders the processes of one agent. It is the time in microseconds at which the
	// process opened its first session, so the order survives a store that forgets its sessions.
	Epoch int64

	config AgentConfig
	host   *Store
	fenced *Store
}

// OpenAgentSession is for package remote. It ends the agent's previous session, on every replica,
// and marks the reports in the scope as stale, unless it replaces an open session of the same
// process and scope. It fails with [ErrFenced] if a later process has had a session.
func (s *Store) OpenAgentSession(ctx context.Context, config AgentConfig) (*AgentSession, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	a := &AgentSession{ID: state.NewUID(), Epoch: config.Epoch, config: config, host: s}
	a.fenced = &Store{core: s.core, session: s.session.WithFence(a.checkFence)}
	if err := s.session.Write(ctx, a.open); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *AgentSession) open() error {
	s, config := a.host, a.config
	if err := s.session.CheckRollback(); err != nil {
		return err
	}
	previous := getTables(s).Agents.GetRow(config.Agent)
	switch {
	case previous.Process == config.Process:
		a.Epoch = previous.Epoch
	case a.Epoch == 0:
		a.Epoch = max(time.Now().UnixMicro(), previous.Epoch+1)
	case a.Epoch <= previous.Epoch:
		return a.newFencedError()
	}
	scope := config.Scope.toStored()
	if previous.Session == "" || previous.Process != config.Process || !previous.Scope.Equal(scope) {
		getTables(s).Agents.EndSession(config.Agent)
		getTables(s).Agents.MarkStale(scope)
	}
	getTables(s).Agents.Put(config.Agent, &rules.Agent{Process: config.Process, Epoch: a.Epoch, Session: a.ID, Scope: scope, Lease: config.Lease})
	return nil
}

func (a *AgentSession) newFencedError() error {
	return fmt.Errorf("agent %q of model %q is %w of another process", a.config.Agent, a.host.model.Name, ErrFenced)
}

// checkFence runs in each read and write of the session.
func (a *AgentSession) checkFence() error {
	switch row := getTables(a.host).Agents.GetRow(a.config.Agent); {
	case row.Session == a.ID:
		return a.host.session.CheckRollback()
	case row.Process != a.config.Process && row.Epoch >= a.Epoch:
		return a.newFencedError()
	}
	return fmt.Errorf("agent %q: %w", a.config.Agent, ErrSessionEnded)
}

// Store returns a store whose views work on any replica while the session is open, and fail
// once it has ended. It does not enforce the scope. Do not close it.
func (a *AgentSession) Store() *Store { return a.fenced }

// Check returns the error that a read in the session would.
func (a *AgentSession) Check(ctx context.Context) error {
	return a.fenced.session.Read(ctx, func() {})
}

// Renew restarts the session's lease.
func (a *AgentSession) Renew(ctx context.Context) error {
	return a.fenced.session.Write(ctx, func() error {
		row := getTables(a.host).Agents.GetRow(a.config.Agent)
		row.RenewalCount++
		getTables(a.host).Agents.Put(a.config.Agent, &row)
		return nil
	})
}

// Wait returns the cause once the session or ctx has ended, or the store is closed.
func (a *AgentSession) Wait(ctx context.Context) error {
	var cause error
	err := a.host.session.Wait(ctx, rules.GetAgentKey(a.config.Agent), func() bool {
		cause = a.checkFence()
		return cause != nil
	})
	return cmp.Or(err, cause)
}

// Close ends the session, and marks the reports in its scope as stale. It does nothing if the
// session has already ended.
func (a *AgentSession) Close(ctx context.Context) error {
	return a.host.session.Write(ctx, func() error {
		if getTables(a.host).Agents.GetRow(a.config.Agent).Session == a.ID {
			getTables(a.host).Agents.EndSession(a.config.Agent)
		}
		return nil
	})
}

// IncludesStorage reports whether this replica has a storage record that is in the session's
// scope. It does not block, so a sink may call it.
//
//go:noinline
func (a *AgentSession) IncludesStorage(ref state.Ref) (isIncluded bool) {
	a.host.session.Peek(func() {
		row := getTables(a.host).Storage.Get(ref.UID)
		isIncluded = row != nil && a.config.Scope.IncludesStorage(row.Scope)
	})
	return isIncluded
}

// GetResources returns the table of a kind in the session, with its values encoded.
//
//go:noinline
func (a *AgentSession) GetResources(kind string) *Table[valuecodec.Value, valuecodec.Value] {
	return &Table[valuecodec.Value, valuecodec.Value]{newResourceTable(a.fenced, kind), new(resourceCodec[valuecodec.Value, valuecodec.Value])}
}
