//go:build linux || darwin

//nolint:revive // The pages explain these, which are exported only because nothing calls them.
package manual

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	statemetrics "github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/metrics"
	"github.com/chandler-go/chandler/worker/reconcile"
	"github.com/chandler-go/chandler/worker/schedule"
)

// These stand for the reader's own types and functions.
type (
	Name    string
	Address string
	Account struct{}
	Session struct{}
	Broker  struct{}

	databases struct {
		create func(context.Context, state.UID, string) (string, error)
	}
	database interface {
		units.State
		Add(context.Context, string) (state.Ref, error)
		SetSpec(context.Context, state.Ref, state.Spec) error
		Scale(context.Context, state.Ref, int) error
		Remove(context.Context, state.Ref) error
	}
)

var (
	startBroker       func(*testing.T) units.Broker
	get               func(context.Context, state.Endpoint) error
	newDisks          func(*testing.T) (storage.Source, storage.Mounter)
	openEmptyDatabase func(*testing.T) database

	_ = databases.Ensure
)

func (*Broker) Supports(f broker.Feature) bool { return f == broker.FeatureStop }

type auditedBroker struct{ units.Broker }

func (b auditedBroker) Unwrap() units.Broker { return b.Broker }

func (b auditedBroker) EnsureWorkload(ctx context.Context, workload broker.Workload) error {
	worker.Logger(ctx).Info("ensuring a workload", "application", workload.Application.Name)
	return b.Broker.EnsureWorkload(ctx, workload)
}

var _ units.Broker = auditedBroker{}

func Replica(ctx context.Context, url string, cloud units.Broker) error {
	records, err := pgstore.Open(ctx, url, store.Config{Model: state.Model{Name: "shop"}})
	if err != nil {
		return err
	}
	err = records.Lead(ctx, func(ctx context.Context, term *store.Store) error {
		return units.Run(ctx, units.Config{State: term.Units(), Broker: cloud})
	})
	return errors.Join(err, records.Close())
}

func Controller(ctx context.Context, url string, getBroker func(state.Model) units.Broker) error {
	models, err := pgstore.Connect(ctx, url, pgstore.DatabaseConfig{})
	if err != nil {
		return err
	}
	err = models.LeadModels(ctx, func(ctx context.Context, term *store.Store) error {
		return units.Run(ctx, units.Config{State: term.Units(), Broker: getBroker(term.Model())})
	})
	return errors.Join(err, models.Close())
}

func RemoveAndDropModel(ctx context.Context, models store.Models) error {
	records, err := models.Open(ctx, store.Config{Model: state.Model{Name: "shop"}})
	if err != nil {
		return err
	}
	defer func() { _ = records.Close() }()
	if err := records.RemoveModel(ctx); err != nil {
		return err
	}
	if err := records.WaitRemoved(ctx, records.Model().Ref()); err != nil {
		return err
	}
	return models.DropModel(ctx, "shop")
}

func RemoteAgent(ctx context.Context, urls []string, httpClient *http.Client, driver provision.Driver[Account, Session]) error {
	client, err := remote.NewClient(remote.ClientConfig{URLs: urls, HTTPClient: httpClient})
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return provision.Run(ctx, provision.Config[Account, Session]{Name: "logins", State: client.Resources[Account, Session]("logins"), Driver: driver})
}

func LocalChildren(records *store.Store, dir string) []worker.Child {
	machine, handle := worker.Provide("broker", func(context.Context) (*local.Broker, error) {
		return local.New(local.Config{Model: records.Model(), Dir: dir})
	}, nil)
	children := []worker.Child{machine, {Name: "units", Needs: []string{"broker"}, Run: func(ctx context.Context) error {
		cloud, err := handle.Get(ctx)
		if err != nil {
			return err
		}
		return units.Run(ctx, units.Config{State: records.Units(), Broker: cloud})
	}}}
	return children
}

func Apply(ctx context.Context, s *store.Store) error {
	data, err := modelfile.ReadFile("model.yaml")
	if err != nil {
		return err
	}
	model, err := modelfile.Parse(data, modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
	if err != nil {
		return err
	}
	return s.SetApplications(ctx, model.Applications) // s is a *store.Store
}

func Follow(ctx context.Context, records *store.Store, dataDirectory string) error {
	source := modelsync.WatchFile("model.yaml", modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
	defer source.Close()
	syncer, err := modelsync.New(modelsync.Config{Store: records, Source: source, Dir: dataDirectory})
	if err != nil {
		return err
	}
	return syncer.Run(ctx)
}

func ModelPage(supervisor *worker.Supervisor, records *store.Store) (http.Handler, error) {
	model, err := statuspage.New(statuspage.Config{Store: records})
	if err != nil {
		return nil, err
	}
	return introspect.NewPage(introspect.PageConfig{Root: supervisor, Title: "My host", Tables: model.Tables})
}

func Update(ctx context.Context, records *store.Store, web state.Ref) error {
	return records.Update(ctx, web, func(app *store.Application) error {
		app.Spec.Image = "registry.example/shop:2"
		return nil
	})
}

func Logs(ctx context.Context, cloud broker.LogReader, web state.Ref) error {
	return cloud.Logs(ctx, web, broker.LogOptions{Previous: true}, func(line broker.LogLine) error {
		_, err := fmt.Printf("%s | %q\n", line.Unit, line.Text)
		return err
	})
}

func Routes(supervisor *worker.Supervisor, records *store.Store, mux *http.ServeMux, registry *prometheus.Registry) error {
	page, pageErr := introspect.NewPage(introspect.PageConfig{Root: supervisor, Title: "My host"})
	workers, workersErr := metrics.New(metrics.Config{Root: supervisor})
	model, modelErr := statemetrics.New(statemetrics.Config{State: records})
	if err := errors.Join(pageErr, workersErr, modelErr); err != nil {
		return err
	}
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /healthz", introspect.Health(supervisor))
	mux.Handle("GET /readyz", introspect.Ready(supervisor))
	registry.MustRegister(workers, model)
	return nil
}

func RunDNS(ctx context.Context, st *store.Store, app state.Ref, driver provision.Driver[Name, Address]) error {
	names, err := store.Resources[Name, Address](st, "dns")
	if err != nil {
		return err
	}
	provisioner, err := provision.New(provision.Config[Name, Address]{Name: "dns", State: names, Driver: driver})
	if err != nil {
		return err
	}
	ref, err := names.Put(ctx, store.Resource[Name]{Name: "web", Owner: app, Spec: "web.test"})
	if err == nil {
		err = names.WaitLive(ctx, ref)
	}
	return errors.Join(err, worker.Stop(provisioner))
}

func (d databases) Ensure(ctx context.Context, p *provision.Pass[string, struct{}]) error {
	url, err := d.create(ctx, p.Ref.UID, p.Spec)
	if err == nil {
		p.SecretEnv = map[string]state.Secret{"DATABASE_URL": state.NewSecret(url)}
	}
	return err
}

func StartAgent(ctx context.Context, records *store.Store, cloud modeloperator.Broker, caPEM string) error {
	info := state.OperatorInfo{APIAddresses: []string{"10.0.0.1:17070"}, Image: "agent:1", Version: "1.0.0"}
	if err := records.SetOperatorInfo(ctx, info); err != nil {
		return err
	}
	return modeloperator.Run(ctx, modeloperator.Config{
		State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: caPEM,
	})
}

func Login(ctx context.Context, records *store.Store, password state.Secret) (bool, error) {
	accepted, err := records.ModelOperator().CheckPassword(ctx, password)
	return accepted, err
}

func Agent(ctx context.Context, openDatabase func(context.Context) (*sql.DB, error), migrate, backUp func(context.Context, *sql.DB) error, mux http.Handler) error {
	db, handle := worker.Provide("db", openDatabase, (*sql.DB).Close)
	withDB := func(use func(context.Context, *sql.DB) error) func(context.Context) error {
		return func(ctx context.Context) error {
			conn, err := handle.Get(ctx)
			if err != nil {
				return err
			}
			return use(ctx, conn)
		}
	}
	api := httpserver.Child("api", httpserver.Config{Addr: ":8080", Handler: mux})
	api.Needs = []string{"db", "migrate"}
	backup, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Hour), Run: withDB(backUp)})
	if err != nil {
		return err
	}

	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		return err
	}
	if err := errors.Join(
		s.Add(db),
		s.Add(worker.Child{Name: "migrate", Needs: []string{"db"}, Once: true, Run: withDB(migrate)}),
		s.Add(api),
		s.Add(worker.Child{Name: "backup", Needs: []string{"db", "migrate"}, Run: backup.Run}),
	); err != nil {
		return errors.Join(err, worker.Stop(s))
	}
	return worker.Run(ctx, s)
}

func Loop(ctx context.Context, listTenants func(context.Context) (map[string]int64, error)) error {
	loop, err := reconcile.New(reconcile.Config[string]{
		// listTenants returns each tenant's name, with a version that differs after a change.
		Watches: []reconcile.Watch[string]{reconcile.Poll(reconcile.PollConfig[string, int64]{List: listTenants})},
		Reconcile: func(ctx context.Context, tenant string) (reconcile.Result, error) {
			worker.Logger(ctx).Info("read what should be and what is, and act on the difference", "tenant", tenant)
			return reconcile.Result{}, nil
		},
	})
	if err != nil {
		return err
	}
	return worker.Run(ctx, loop)
}

func TestContract(t *testing.T) {
	brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
		return brokertest.UnitsHarness{
			Broker: startBroker(t),
			Spec:   state.Spec{Command: []string{"my-server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
			Hooks:  brokertest.Hooks{Reach: get, Patience: time.Minute},
		}
	})
}

func TestDisks(t *testing.T) {
	storagetest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		disks, mounter := newDisks(t)
		return storagetest.Harness{Provider: storage.Provider{Volumes: disks, Mounter: mounter}}
	})
}

func TestUnitsState(t *testing.T) {
	statetest.TestUnits(t, func(t *testing.T) statetest.UnitsHarness {
		db := openEmptyDatabase(t)
		return statetest.UnitsHarness{
			State: db, Add: db.Add, SetSpec: db.SetSpec, Scale: db.Scale, Remove: db.Remove,
		}
	})
}
