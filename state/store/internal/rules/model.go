// Package rules declares the bundled kinds of record, and has what is particular to them:
// revisions, jobs, needs, storage slots and exposure. Package record has their lifecycle.
//
// Every function runs inside a read or a write of the database. The JSON of the row types,
// with that of the state values in them, is the stored format.
package rules

import (
	"cmp"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
	"github.com/chandler-go/chandler/state/store/internal/record"
)

// Model has all the tables of one model.
type Model struct {
	Engine       *record.Engine
	Roots        Roots
	Applications Applications
	Storage      Storage
	Released     Released
	Resources    Resources
	Agents       Agents

	db *db.DB
}

// NewModel declares the tables in d, which must not be open yet.
func NewModel(d *db.DB) *Model {
	m := &Model{Engine: record.NewEngine(d), db: d}
	m.Roots.declare(m)
	m.Applications.declare(m)
	m.Storage.declare(m)
	m.Released.declare(m)
	m.Resources.declare(m)
	m.Agents.declare(m)
	return m
}

// Root is the model's own record. It outlasts the model, to keep its identity.
type Root struct {
	state.Model
	// Life never passes Dying.
	Life     state.Life `json:"life"`
	Operator Operator   `json:"operator,omitzero"`
	// Emptied says that SetApplications has been called with no application.
	Emptied bool `json:"emptied,omitempty"`
	// PullPassword replaces that of Operator.Info, because JSON redacts a Secret.
	PullPassword string `json:"pullPassword,omitempty"`
}

// Operator is the model's agent.
type Operator struct {
	// Changes is the generation minus one, so that the zero value is the first generation.
	Changes  state.Generation    `json:"changes,omitempty"`
	Info     *state.OperatorInfo `json:"info,omitempty"`
	Rotation int64               `json:"rotation,omitempty"`

	PasswordHashes   [][]byte `json:"passwordHashes,omitempty"`
	PasswordRevision int64    `json:"passwordRevision,omitempty"`

	Holds  []state.Hold         `json:"holds,omitempty"`
	Report state.OperatorReport `json:"report,omitzero"`
}

// Generation returns the generation of the agent's record.
func (o *Operator) Generation() state.Generation { return o.Changes + 1 }

// OperatorInfo returns a copy of the agent's info with its pull password, or nil.
func (r *Root) OperatorInfo() *state.OperatorInfo {
	info := r.Operator.Info.Clone()
	if info != nil {
		info.Pull.Password = state.NewSecret(r.PullPassword)
	}
	return info
}

// SetOperatorInfo is for a copy of the row.
func (r *Root) SetOperatorInfo(info state.OperatorInfo) {
	r.PullPassword, info.Pull.Password = info.Pull.Password.Reveal(), state.Secret{}
	r.Operator.Info = &info
}

// Roots is the table of the one Root.
type Roots struct {
	*record.Kind[Root]
	Operator *record.Role[Root]
}

func (r *Roots) declare(m *Model) {
	r.Operator = &record.Role[Root]{
		Provisioner: "model operator",
		Holds:       func(root *Root) *[]state.Hold { return &root.Operator.Holds },
		Generations: func(root *Root) (_, _ state.Generation) {
			return root.Operator.Generation(), root.Operator.Report.Generation
		},
	}
	r.Kind = m.Engine.Declare(record.Schema[Root]{
		Table: db.Schema[state.UID, Root]{
			Codec:    db.NewCodec[state.UID, Root]("model"),
			Validate: func(_ state.UID, root *Root) error { return root.Validate() },
			Purpose:  func(previous, next *Root) (_, removes bool) { return false, cmp.Or(next, previous).Life != state.Alive },
		},
		IsRoot: true,
		Header: func(root *Root) record.Header { return record.Header{Ref: root.Ref(), Life: &root.Life} },
		Roles:  []*record.Role[Root]{r.Operator},
		BeforePut: func(root *Root) {
			if !r.IsVisible(root) {
				root.Operator, root.PullPassword = Operator{}, ""
			}
		},
	})
}

// GetRoot returns the model's record, or nil in a new database.
func (r *Roots) GetRoot() *Root {
	for _, root := range r.All() {
		return root
	}
	return nil
}
