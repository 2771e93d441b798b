package broker

import (
	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
)

// AgentConfVariable holds the path of the model operator's agent.conf.
const AgentConfVariable = "CHANDLER_AGENT_CONF"

// AgentConfig is the model operator's agent.conf, as a cloud keeps it.
type AgentConfig struct {
	Data state.Secret
	// Revision is the cloud's mark for one version of Data. It is never empty, and
	// never used twice. In a write it is the one to replace, or empty for none.
	Revision string
}

// ErrConflict is the kind of error that refuses a write because what is stored is
// not the revision that the writer read.
const ErrConflict = errors.ConstError("changed since it was read")

// ModelOperator asks for the model's one agent. A change to any field restarts
// it, and nothing else does.
//
// The agent finds the stored configuration in the file that $CHANDLER_AGENT_CONF
// names, which is agents/<model tag>/agent.conf under its data directory, and the
// port to serve on in $PORT.
type ModelOperator struct {
	// Image, Pull and Command are as in state.Spec.
	Image   string
	Pull    state.Credentials
	Command []string
	// Port is where the agent serves. A broker whose agent has no network of its own
	// picks a private port instead.
	Port uint16
	// DataDir and LogDir are absolute paths, as the agent sees them. A broker
	// whose agent has no filesystem of its own gives it directories instead.
	DataDir, LogDir string
	// ConfigHash stands for the stored configuration. An agent started for it
	// reads that configuration or a later one, never an earlier.
	ConfigHash string
}

// ModelOperatorStatus is what a cloud has of the model's agent.
type ModelOperatorStatus struct {
	// Status is the agent's, with the values of a unit's.
	Status state.Status
	// ConfigHash is the one that the agent was started for. It is empty while any
	// agent started for another may still be running.
	ConfigHash string
	// Address is where the agent serves, as "host:port".
	Address string
}
