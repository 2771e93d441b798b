package provision

import (
	"log/slog"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Tuning has the optional settings that every provisioner has. [Config] embeds it, as does
// the Config of units, storage, firewall and modeloperator. In a literal of one of those,
// set either its fields by name or Tuning as a whole.
type Tuning struct {
	// Hold names the provisioner's holds. Provisioners that divide the records by Filter
	// need different names. Default: Config.Name, or a bundled provisioner's package name.
	Hold state.Hold

	// Settle is how long a call may still take effect, or its effect stay invisible, after
	// it ended or the host crashed. A removal waits that long and deletes again, and a living
	// record is ensured again.
	// Default: the SettleTime of the driver, broker or storage source if it is a
	// broker.Settler, else a minute. Negative means none.
	Settle time.Duration

	// Concurrency is how many records may be in calls of the driver at once. With a [Batcher]
	// as State, records that wait for a commit do not count. Default: 8.
	Concurrency int

	// These are as in reconcile.Config, with its defaults.
	Timeout     time.Duration
	ListTimeout time.Duration
	RetryRate   float64
	Resync      time.Duration
	Backoff     backoff.Policy

	// Intercept wraps each pass and each call of the driver. Default: none.
	Intercept Interceptor

	// Logger defaults to the logger of the provisioner's owner. Its lines then have the
	// attribute "worker", and "model" if State has a method Model() state.Model.
	Logger *slog.Logger
}
