package modeloperator

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// State is the host's record of one model's agent. Package statetest checks an
// implementation. Writes fail with NotFound once the model has gone.
//
// The passwords are a set, and each change to it raises the record's PasswordRevision.
// Store hashes, compare them in constant time, and accept none once the model has
// gone.
type State interface {
	// WatchModelOperator names the model, and again when its life or generation
	// changes. A report or a password is no change.
	WatchModelOperator(context.Context, reconcile.Sink[state.Ref]) error

	// ModelOperator reads the record, never from a cache that may lag.
	ModelOperator(context.Context) (_ state.ModelOperator, found bool, _ error)

	// HoldModelOperator keeps the model from going away. It is idempotent, and
	// fails with NotFound or state.ErrNotAlive unless the model is alive.
	HoldModelOperator(ctx context.Context, hold state.Hold) error

	// LiftModelOperatorHold undoes HoldModelOperator. It succeeds if the hold or
	// the model is not there.
	LiftModelOperatorHold(ctx context.Context, hold state.Hold) error

	// CheckPassword reports whether the agent may log in with a password.
	CheckPassword(ctx context.Context, password state.Secret) (bool, error)

	// AddPassword accepts a password, beside those that are accepted already.
	AddPassword(ctx context.Context, password state.Secret) error

	// KeepOnlyPassword stops accepting all others. So that a late call cannot lock the
	// agent out, it changes nothing and fails with NotValid unless the password is
	// accepted and revision is the record's PasswordRevision. It checks and writes in
	// one transaction.
	KeepOnlyPassword(ctx context.Context, password state.Secret, revision int64) error

	// ReportModelOperator replaces the report.
	ReportModelOperator(ctx context.Context, report state.OperatorReport) error
}

// Broker runs one model's agent, by the rules of package broker. Package
// brokertest checks an implementation.
type Broker interface {
	// WatchModelOperator names the model if the cloud has anything of its agent,
	// and again when its status changes or any of that is edited or deleted.
	WatchModelOperator(context.Context, reconcile.Sink[state.Ref]) error

	// AgentConfig reads the stored configuration, never from a cache. Damaged
	// data is returned as it is, or empty, so that it can be replaced.
	AgentConfig(context.Context) (_ broker.AgentConfig, found bool, _ error)

	// StoreAgentConfig stores a configuration durably, where only the agent and
	// the host can read it, or fails with broker.ErrConflict. It restarts nothing.
	StoreAgentConfig(context.Context, broker.AgentConfig) error

	// ModelOperator reads what the cloud has of the agent.
	ModelOperator(context.Context) (_ broker.ModelOperatorStatus, found bool, _ error)

	// EnsureModelOperator makes the cloud match. It does not wait for the agent.
	EnsureModelOperator(context.Context, broker.ModelOperator) error

	// DeleteModelOperator removes the agent and its configuration. It does not
	// wait, and is called until gone.
	DeleteModelOperator(context.Context) (gone bool, _ error)
}

// Config configures a [Provisioner]. State, Broker, Model and CACert are required.
type Config struct {
	State  State
	Broker Broker

	// Model gives the controller and model tags.
	Model state.Model
	// CACert is the PEM certificate that the agent trusts when it logs in.
	CACert string
	// DataDir and LogDir are absolute paths, as the agent sees them. Defaults
	// "/var/lib/chandler" and "/var/log/chandler".
	DataDir, LogDir string
	// Command runs the agent, as in state.Spec. Default: the image's own.
	Command []string
	// Port is where the agent serves. Default 17071.
	Port uint16

	provision.Tuning
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	c = c.withDefaults()
	if err := cmp.Or(provisioner.ValidateRequired("modeloperator: State", c.State), provisioner.ValidateRequired("modeloperator: Broker", c.Broker)); err != nil {
		return err
	}
	switch {
	case !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CACert)):
		return invalid.Errorf("modeloperator: CACert must be a PEM certificate")
	case strings.Contains(c.CACert, "PRIVATE KEY-----"):
		return invalid.Errorf("modeloperator: CACert must not hold a private key")
	case !path.IsAbs(c.DataDir):
		return invalid.Errorf("modeloperator: DataDir must be an absolute path")
	case !path.IsAbs(c.LogDir):
		return invalid.Errorf("modeloperator: LogDir must be an absolute path")
	}
	if err := c.Model.Validate(); err != nil {
		return fmt.Errorf("modeloperator: Model: %w", err)
	}
	if len(c.Command) > 0 {
		if err := (state.Spec{Command: c.Command, Ports: []state.Port{{Number: c.Port}}}).Validate(); err != nil {
			return fmt.Errorf("modeloperator: Command: %w", err)
		}
	}
	return newEngineConfig(c).Validate()
}

func (c Config) withDefaults() Config {
	c.DataDir = cmp.Or(c.DataDir, "/var/lib/chandler")
	c.LogDir = cmp.Or(c.LogDir, "/var/log/chandler")
	c.Port = cmp.Or(c.Port, 17071)
	c.Command = slices.Clone(c.Command)
	return c
}

// newEngineConfig is not a method, because each package that uses Config would then compile the engine.
func newEngineConfig(c Config) provision.Config[state.ModelOperator, address] {
	d := &driver{config: c.withDefaults()}
	return provision.Config[state.ModelOperator, address]{
		Name: "modeloperator", State: records{d, provisioner.NewIdentityRelay(c.State, c.Broker)},
		Driver: d, Watches: []reconcile.Watch[state.Ref]{d.watch(c.Broker.WatchModelOperator)},
		MarksWrites: true, Idempotent: true, Tuning: c.Tuning,
	}
}
