package host

import (
	"context"
	stderrors "errors"
	"log/slog"
	"sync/atomic"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/web"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// host joins a data directory to a cloud.
type host struct {
	datadir.Directory
	startCloud  func(context.Context, Site) (Cloud, error)
	commandName string
	out         *console.Console
	logger      *slog.Logger
	// cloudLogger records what no status can show, such as a unit that had to be
	// killed as its application was removed.
	cloudLogger *slog.Logger
	// api is nil if the disk was too full to open it.
	api *api
	// operator is nil if the cloud runs no agent.
	operator *operator

	// These are set before any child starts.
	root         *worker.Supervisor
	syncer       *modelsync.Syncer
	statusReader *statuspage.Reader

	// cloud is written as the child "broker" starts, and read as those that need
	// it start. The supervisor never lets the two overlap.
	cloud Cloud

	// activeBroker is nil unless the broker is running.
	activeBroker atomic.Pointer[runningBroker]

	// storage is the latest storage provisioner, and nil before the first.
	storage atomic.Pointer[storage.Provisioner]
}

func newHost(d datadir.Directory, startCloud func(context.Context, Site) (Cloud, error), out *console.Console, logger *slog.Logger) *host {
	return &host{Directory: d, startCloud: startCloud, out: out, logger: logger, cloudLogger: logger}
}

// newProvisionerChild returns a child that needs the broker, and the children in needs.
func newProvisionerChild(name string, logger *slog.Logger, start func(*slog.Logger) (worker.Worker, error), needs ...string) worker.Child {
	return worker.Child{Name: name, Needs: append(needs, "broker"), Critical: true, Start: func(context.Context) (worker.Worker, error) {
		return start(logger.With("worker", name))
	}}
}

// listProvisioners returns the broker, and the children that act on it and on s.
func (h *host) listProvisioners(s *store.Store) []worker.Child {
	return []worker.Child{
		{Name: "broker", Critical: true, Restart: worker.RestartAlways, Start: func(ctx context.Context) (_ worker.Worker, err error) {
			site := h.newSite("broker")
			site.Store = s
			h.cloud, err = h.startCloud(ctx, site)
			return h.cloud.Broker, err
		}},
		{Name: "logs", Needs: []string{"broker"}, SignalsReady: true, Run: h.publishBroker},
		newProvisionerChild("units", h.logger, func(logger *slog.Logger) (worker.Worker, error) {
			return units.New(units.Config{State: s.Units(), Broker: h.cloud.Broker, Logger: logger})
		}, "model"),
		newProvisionerChild("storage", h.logger, func(logger *slog.Logger) (worker.Worker, error) {
			p, err := storage.New(storage.Config{State: s.Storage(), Providers: h.cloud.Providers, Logger: logger})
			h.storage.Store(p)
			return p, err
		}, "model"),
		newProvisionerChild("firewall", h.logger, func(logger *slog.Logger) (worker.Worker, error) {
			return firewall.New(firewall.Config{State: s.Firewall(), Broker: h.cloud.Broker, Logger: logger})
		}, "model"),
	}
}

func (h *host) getInventory() storage.Inventory {
	if p := h.storage.Load(); p != nil {
		return p.Inventory()
	}
	return storage.Inventory{}
}

func (h *host) newSite(workerName string) Site {
	return Site{Model: h.Store.Model(), Dir: h.Path, Logger: h.cloudLogger.With("worker", workerName)}
}

// listStandaloneWorkers returns the workers of a host with a state file.
func (h *host) listStandaloneWorkers() []worker.Child {
	children := append(h.listProvisioners(h.Store), worker.Child{Name: "model", SignalsReady: true, Run: h.syncer.Run})
	if h.operator != nil {
		children = append(children, newProvisionerChild("operator", h.logger, func(logger *slog.Logger) (worker.Worker, error) {
			return h.operator.newProvisioner(h.Store, h.cloud, h.api.ca, logger)
		}, "login"))
	}
	return children
}

// listReplicaWorkers returns the workers of a host with a shared State.
func (h *host) listReplicaWorkers(config worker.SupervisorConfig) []worker.Child {
	return []worker.Child{
		{Name: "model", Run: h.syncer.Run},
		{Name: "leader", Critical: true, Start: func(context.Context) (worker.Worker, error) {
			return h.Store.LeadWorkers(config, h.listTermWorkers), nil
		}},
	}
}

// listTermWorkers returns the workers that run for one term, on its store.
func (h *host) listTermWorkers(term *store.Store) []worker.Child {
	h.storage.Store(nil)
	children := append(h.listProvisioners(term), worker.Child{Name: "model", SignalsReady: true, Run: func(ctx context.Context) error {
		return h.syncer.Lead(ctx, term)
	}})
	if h.operator != nil {
		children = append(children, worker.Child{Name: "operator", Needs: []string{"broker"}, Critical: true, Start: func(ctx context.Context) (worker.Worker, error) {
			ca, err := datadir.EnsureCA(ctx, h.Path, term)
			if err != nil {
				return nil, err
			}
			return h.operator.newProvisioner(term, h.cloud, ca, h.logger.With("worker", "operator"))
		}})
	}
	return children
}

// start starts the host's workers, and the extra ones.
func (h *host) start(extra ...worker.Child) (_ *worker.Supervisor, err error) {
	if h.syncer, err = h.newSyncer(); err != nil {
		return nil, err
	}
	if h.statusReader, err = statuspage.New(statuspage.Config{Store: h.Store, Inventory: h.getInventory, HiddenKinds: listHiddenKinds()}); err != nil {
		return nil, err
	}
	config := worker.SupervisorConfig{Logger: h.logger, OnEvent: func(e worker.Event) {
		if e.Kind == worker.ChildFailed && e.Restart {
			h.out.Printf("worker %s failed, and will start again: %v", e.Child, e.Err)
		}
	}}
	children := append([]worker.Child{{Name: "console", Run: h.runConsole}}, extra...)
	if h.OwnerListener != nil {
		children = append(children, worker.Child{Name: "backup", Restart: worker.RestartNever, Run: func(ctx context.Context) error {
			return web.Serve(ctx, h.OwnerListener, h.NewOwnerHandler())
		}})
	}
	if h.api != nil {
		children = append(children, worker.Child{Name: "login", Restart: worker.RestartNever, Critical: true, Run: h.serveAPI})
	}
	if !h.Store.IsShared() {
		children = append(children, h.listStandaloneWorkers()...)
	} else {
		children = append(children, h.listReplicaWorkers(config)...)
	}

	supervisor, err := worker.NewSupervisor(config)
	if err != nil {
		return nil, err
	}
	h.root = supervisor
	for _, child := range children {
		// A child that has already failed permanently reports why through Wait.
		if err := supervisor.Add(child); err != nil && !stderrors.Is(err, worker.ErrStopped) {
			return nil, stderrors.Join(err, worker.Stop(supervisor))
		}
	}
	return supervisor, nil
}
