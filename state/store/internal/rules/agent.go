package rules

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

// Agent is the latest session of an agent's name. It remains after the session, so that an
// earlier process stays fenced.
type Agent struct {
	Process state.UID `json:"process"`
	Epoch   int64     `json:"epoch"`
	// The other fields are zero once the session has ended.
	Session      state.UID     `json:"session,omitempty"`
	Scope        AgentScope    `json:"scope,omitzero"`
	Lease        time.Duration `json:"lease,omitempty"`
	RenewalCount int64         `json:"renewalCount,omitempty"`
}

// AgentScope is the set of reports that become stale when a session ends.
type AgentScope struct {
	Units         bool `json:"units,omitempty"`
	Storage       bool `json:"storage,omitempty"`
	Firewall      bool `json:"firewall,omitempty"`
	ModelOperator bool `json:"modelOperator,omitempty"`
	// Kinds is sorted, and nil if it is empty.
	Kinds   []string `json:"kinds,omitempty"`
	Machine string   `json:"machine,omitempty"`
}

// Equal compares every field.
func (s AgentScope) Equal(other AgentScope) bool { return reflect.DeepEqual(s, other) }

// IncludesStorage reports whether Machine allows storage of the given scope.
func (s AgentScope) IncludesStorage(scope state.Scope) bool {
	return s.Machine == "" || s.Machine == scope.Machine
}

// AgentPassword is the credential of an agent's name.
type AgentPassword struct {
	Hash []byte `json:"hash"`
}

// Agents has a row for each agent's name. Only a shared backend stores those rows.
type Agents struct {
	*db.Table[string, Agent]
	// Passwords outlast the removal of the model, which the agents must finish.
	Passwords *db.Table[string, AgentPassword]

	model *Model
	// timers has a *time.Timer for each open session of a shared store. Every replica runs them,
	// because the one that serves a session may be lost together with the agent.
	timers sync.Map
}

func (a *Agents) declare(m *Model) {
	a.model = m
	a.Passwords = m.db.NewTable(db.Schema[string, AgentPassword]{Codec: db.NewCodec[string, AgentPassword]("agent-password")})
	a.Table = m.db.NewTable(db.Schema[string, Agent]{
		Codec: db.NewCodec[string, Agent]("agent"), SharedOnly: true,
		OnChange: func(changes []db.Change[string, Agent]) {
			for _, c := range changes {
				m.db.Wake(GetAgentKey(c.Key))
				a.resetTimer(c.Key, c.Next)
			}
		},
	})
}

// GetAgentKey returns the key that is woken when the row of agent changes.
func GetAgentKey(agent string) state.UID { return state.UID("agent/" + agent) }

// GetRow returns the zero row for an agent that has had no session.
func (a *Agents) GetRow(agent string) Agent { return *cmp.Or(a.Get(agent), &Agent{}) }

// EndSession ends the open session of agent, if it has one.
func (a *Agents) EndSession(agent string) {
	if row := a.GetRow(agent); row.Session != "" {
		a.MarkStale(row.Scope)
		a.Put(agent, &Agent{Process: row.Process, Epoch: row.Epoch})
	}
}

// MarkStale marks each report in scope as stale.
func (a *Agents) MarkStale(scope AgentScope) {
	m := a.model
	if scope.Units {
		m.Applications.MarkStale(m.Applications.Units, nil)
	}
	if scope.Firewall {
		m.Applications.MarkStale(m.Applications.Firewall, nil)
	}
	if scope.ModelOperator {
		m.Roots.MarkStale(m.Roots.Operator, nil)
	}
	if scope.Storage {
		m.Storage.MarkStale(m.Storage.Role, func(row *state.Storage) bool { return scope.IncludesStorage(row.Scope) })
	}
	for _, kind := range scope.Kinds {
		m.Resources.In(kind).MarkStale(m.Resources.Role, nil)
	}
}

// resetTimer starts the lease of row, which may be nil, on this process's monotonic clock.
func (a *Agents) resetTimer(agent string, row *Agent) {
	if timer, found := a.timers.LoadAndDelete(agent); found {
		timer.(*time.Timer).Stop()
	}
	if row != nil && row.Session != "" && a.model.db.IsShared() {
		a.timers.Store(agent, time.AfterFunc(row.Lease, func() { a.expireSession(agent, row) }))
	}
}

// expireSession ends the session of row, unless row has been replaced. It runs outside any write.
func (a *Agents) expireSession(agent string, row *Agent) {
	session := db.Session{DB: a.model.db}
	err := session.Write(context.Background(), func() error {
		if a.Get(agent) == row {
			a.EndSession(agent)
		}
		return nil
	})
	if err != nil && !errors.Is(err, db.ErrClosed) {
		session.Peek(func() {
			if a.Get(agent) == row {
				a.resetTimer(agent, row)
			}
		})
	}
}
