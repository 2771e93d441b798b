package compat_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

var newFixture = flag.String("new-fixture", "", "keep the state file, its backup, a database and what they hold in this new `directory`")

// TestNewFixtureReopensAsItWasWritten makes every kind of record, in every life.
func TestNewFixtureReopensAsItWasWritten(t *testing.T) {
	directory := cmp.Or(*newFixture, filepath.Join(t.TempDir(), "fixture"))
	require.NoError(t, os.Mkdir(directory, 0o755))
	path := filepath.Join(directory, "state.db")
	var contents []byte
	synctest.Test(t, func(t *testing.T) {
		f := filler{T: t, Store: must(boltstore.Open(path, store.Config{
			Model: state.Model{Name: "shop"}, TraceParent: func(context.Context) string { return traceParent },
		}))}
		f.operator()
		f.applications()
		f.storage()
		f.stack()
		f.growth()
		f.addRevisions()
		f.addRename()
		f.addResources()
		f.ok(f.SetAgentPassword(t.Context(), agentName, passwords[0]), f.RenewStateIdentity(t.Context()))
		contents = dump(t, f.Store)
		f.addJobRecords()
	})
	writeFile := func(name string, content []byte) {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), content, 0o644))
	}
	s := must(boltstore.Open(path, shop))
	backup := takeBackup(t, s)
	writeFile("contents.json", contents)
	writeFile("backup.jsonl", backup)
	requireWhole(t, s, directory)
	require.NoError(t, s.Close())
	requireFormat3Fields(t, backup)
	if *newFixture == "" {
		return
	}
	server := pgtest.New(t, "fsync=off")
	writeFile("database.sql", dumpDatabase(t, server, backup, shop))
	writeFile("packs.sql", dumpPacks(t, server))

	require.NoError(t, os.Mkdir(filepath.Join(directory, "encrypted"), 0o755))
	writeFile("encrypted/state.db", must(os.ReadFile(path)))
	s = must(boltstore.Open(filepath.Join(directory, "encrypted", "state.db"), encryptedShop))
	writeFile("encrypted/backup.jsonl", takeBackup(t, s))
	require.NoError(t, s.Close())
	writeFile("encrypted/database.sql", dumpDatabase(t, server, backup, encryptedShop))
}

type filler struct {
	*testing.T
	*store.Store
}

func (f filler) ok(errs ...error) {
	f.Helper()
	require.NoError(f, cmp.Or(errs...))
}

func (f filler) operator() {
	ctx, view := f.Context(), f.ModelOperator()
	f.ok(f.SetOperatorInfo(ctx, sample.OperatorInfo()), view.HoldModelOperator(ctx, "modeloperator"),
		view.AddPassword(ctx, passwords[0]), f.RotateOperatorPassword(ctx), view.AddPassword(ctx, passwords[1]),
		view.ReportModelOperator(ctx, sample.OperatorReport(2)))
}

func (f filler) applications() {
	ctx := f.Context()
	for i, exposure := range sample.Exposures() {
		app := must(f.AddApplication(ctx, store.Application{Name: fmt.Sprint("exposed", i)}))
		f.ok(f.Expose(ctx, app, exposure), f.Firewall().HoldFirewall(ctx, app, "firewall"), f.Firewall().ReportFirewall(ctx, app, sample.FirewallReport(2)))
	}

	// One runs, and has been scaled down. One is dying, and a successor waits for it.
	for _, name := range []string{"web", "db"} {
		app := must(f.AddApplication(ctx, store.Application{Name: name, Spec: new(sample.Spec()), Scale: 2}))
		f.ok(f.Units().HoldWorkload(ctx, app, "units"), f.Units().ReportWorkload(ctx, app, sample.WorkloadReport(1)))
		status, _, err := f.Application(ctx, app)
		f.ok(err)
		for _, item := range status.Storage {
			f.provision(item.Ref)
		}
		if name == "web" {
			f.ok(f.Scale(ctx, app, 1))
		} else {
			f.ok(f.RemoveApplication(ctx, app))
			must(f.AddApplication(ctx, store.Application{Name: name, Spec: &state.Spec{Image: "db:2"}, Scale: 1}))
		}
	}

	// This one is dead, and waits only for its storage, which leaves a note.
	spec := state.Spec{Image: "old:1", Storage: map[string]state.StorageSpec{"data": {Provider: "disk", Size: state.GiB}}}
	app := must(f.AddApplication(ctx, store.Application{Name: "old", Spec: &spec, Scale: 2}))
	status, _, err := f.Application(ctx, app)
	f.ok(err)
	for _, item := range status.Storage {
		f.make(item.Ref)
	}
	f.ok(f.RemoveApplication(ctx, app), f.Storage().LiftStorageHold(ctx, status.Storage[1].Ref, "storage"))
}

func (f filler) storage() {
	ctx := f.Context()
	shared := must(f.AddStorage(ctx, store.StorageParams{Name: "shared", Request: sample.StorageRequest()}))
	f.ok(f.AttachStorage(ctx, shared, store.AttachmentParams{Machine: "0", Path: "shared", ReadOnly: true}))
	f.provision(shared)

	volume := state.StorageRequest{Kind: state.Volume, Provider: "disk", Size: state.GiB}
	must(f.AddStorage(ctx, store.StorageParams{Name: "pending", Request: volume}))
	scratch := must(f.AddStorage(ctx, store.StorageParams{Name: "scratch", Request: volume, Machine: "1"}))
	f.ok(f.AttachStorage(ctx, scratch, store.AttachmentParams{Machine: "1"}))
	f.provision(scratch)
	f.ok(f.RemoveStorage(ctx, scratch, state.Destroy))
}

// stack has a job that runs again, a dependant whose edit waits for it, one that is paused, and
// a resource with variables.
func (f filler) stack() {
	ctx := f.Context()
	run := func(name string, spec state.Spec) state.Ref {
		app := must(f.AddApplication(ctx, store.Application{Name: name, Spec: &spec, Scale: 1}))
		report := sample.WorkloadReport(1)
		for ordinal := range 3 {
			report.Units = append(report.Units, state.Unit{
				ID: fmt.Sprint(name, "-", 2+ordinal), Ordinal: 2 + ordinal, Restarts: 3, LastExit: state.Exit{Status: 3, Cause: "exit status 3", Time: report.Status.Since},
			})
		}
		if spec.Job {
			report.Succeeded = 1
		}
		f.ok(f.Units().HoldWorkload(ctx, app, "units"), f.Units().ReportWorkload(ctx, app, report))
		return app
	}
	job, spec := run("migrate", state.Spec{Image: "v1", Job: true}), sample.StackSpec()
	spec.Needs = append(spec.Needs, job.Name)
	api := run("api", spec)
	spec.Image = "web:2"
	f.ok(f.Restart(ctx, api), f.Restart(ctx, job), f.SetSpec(ctx, api, spec), f.Expose(ctx, api, state.Exposure{}))

	paused := run("paused", state.Spec{Image: "v1"})
	f.ok(f.Pause(ctx, paused), f.Scale(ctx, paused, 2), f.Expose(ctx, paused, sample.Exposures()[1]))

	logins := loginsOf(f.Store)
	login := must(logins.Put(ctx, store.Resource[state.Credentials]{Name: "api", Owner: api, Required: true, Spec: sample.OperatorInfo().Pull}))
	f.ok(logins.Hold(ctx, login, "logins"), logins.Report(ctx, login, state.Report[[]int]{
		Generation: 1, Status: sample.Status(state.StatusActive), Observed: []int{1, 2}, SecretEnv: map[string]state.Secret{"LOGIN": state.NewSecret(sample.Awkward)},
	}))
}

// growth has storage that has been taken from its unit in order to grow.
func (f filler) growth() {
	ctx := f.Context()
	sized := func(size state.Size) state.Spec {
		return state.Spec{Image: "v1", Storage: map[string]state.StorageSpec{"data": {Provider: "disk", Size: size}}}
	}
	app := must(f.AddApplication(ctx, store.Application{Name: "growing", Spec: new(sized(state.GiB)), Scale: 1}))
	status, _, err := f.Application(ctx, app)
	f.ok(err)
	item := status.Storage[0].Ref
	f.provision(item)
	f.ok(f.Storage().RecordStorage(ctx, item, state.StorageInfo{ProviderID: state.ProviderID("id-" + item.UID), Size: state.GiB}),
		f.SetSpec(ctx, app, sized(2*state.GiB)), f.Units().HoldWorkload(ctx, app, "units"),
		f.Units().ReportWorkload(ctx, app, state.WorkloadReport{Generation: 2, Applied: 2}),
		f.Storage().ReportStorage(ctx, item, state.Status{Value: state.StatusAwaitingRestart}))
}

func (f filler) make(ref state.Ref) {
	info := sample.StorageInfo()
	info.ProviderID = state.ProviderID("id-" + ref.UID)
	f.ok(f.Storage().HoldStorage(f.Context(), ref, "storage"), f.Storage().RecordStorage(f.Context(), ref, info))
}

func (f filler) provision(ref state.Ref) {
	f.make(ref)
	ctx, view := f.Context(), f.Storage()
	item, _, err := view.Storage(ctx, ref)
	f.ok(err, view.ReportStorage(ctx, ref, sample.Status(state.StatusAttached)))
	for _, a := range item.Attachments {
		f.ok(view.HoldAttachment(ctx, ref, a.UID, "storage"), view.RecordAttachment(ctx, ref, a.UID, sample.AttachmentInfo()))
	}
}
