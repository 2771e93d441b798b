// Package host is the runtime that the reference hosts share: the provisioners, the status
// routes and the handlers of the owner's commands. Package cli is their command line, and
// package datadir their data directory. The manual is docs/hosts.md.
//
// Everything runs under one supervisor. Each child starts after those it needs,
// and stops before them:
//
//	units, storage, firewall   need model and broker
//	operator                   needs login and broker
//	login                      serves the agent's logins and the owner's commands
//	logs                       needs broker, which it makes available to the logs command
//	model                      keeps State equal to the model file
//	broker                     the cloud
//	http, console              show the status
//	backup                     serves backups to the data directory's owner
//
// On a shared State the provisioners and the broker are under the child "leader", and
// run only while this replica leads.
package host

import (
	"log/slog"
	"net/netip"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// Agent is how a cloud runs the model's agent, and how that reaches the host.
type Agent struct {
	// Command runs the program's agent subcommand. It must be the same for each run
	// of the host, or it would restart an agent that has outlived the last.
	Command []string
	// Image and Pull are for a cloud that runs containers.
	Image string
	Pull  state.Credentials
	// DataDir and LogDir are as in modeloperator.Config.
	DataDir, LogDir string

	// Listen is the login API's address, unless -login gives one. The default is
	// loopback. Port 0 means a free one, the same as last time if possible.
	Listen netip.AddrPort
	// Advertise is where the agent reaches that API, unless -advertise says. An
	// address with no port gets the API's. Default: where it listens.
	Advertise []string
}

// Site is the information that a cloud gets about its host.
type Site struct {
	Model state.Model
	// Dir is the absolute path of the data directory, which exists, and which no
	// other host is using.
	Dir    string
	Logger *slog.Logger
	// Store is the State that the provisioners use. It is set only for the start of the cloud.
	Store *store.Store
}

// Cloud is what the host's provisioners act on.
type Cloud struct {
	Broker Broker
	// Providers are the storage providers that a model may name. They are used
	// only while Broker runs, so they may be its own.
	Providers storage.Registry
	// AgentBroker runs the agent, and is needed if the host has one. It too is
	// used only while Broker runs.
	AgentBroker modeloperator.Broker
}

// Broker runs and exposes applications.
type Broker interface {
	worker.Worker
	units.Broker
	firewall.Broker
}
