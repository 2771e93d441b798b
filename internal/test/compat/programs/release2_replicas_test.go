package programs

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/metrics"
)

// startPostgreSQL runs a server as docs/high-availability.md does, and returns its URL.
func startPostgreSQL(t *testing.T) string {
	candidates := append(must(filepath.Glob("/usr/lib/postgresql/*/bin/initdb")), "initdb")
	initdb, err := exec.LookPath(candidates[0])
	if err != nil && os.Getenv("CHANDLER_NO_SKIP") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)

	dir := must(os.MkdirTemp("", "programs")) //nolint:usetesting // Another user cannot enter t.TempDir.
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	var attributes syscall.SysProcAttr
	if os.Geteuid() == 0 {
		nobody := must(user.Lookup("nobody"))
		uid, gid := must(strconv.Atoi(nobody.Uid)), must(strconv.Atoi(nobody.Gid))
		require.NoError(t, os.Chown(dir, uid, gid))
		attributes.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	run := func(program string, args ...string) {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), program), args...)
		cmd.Dir, cmd.SysProcAttr = dir, &attributes
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	port := freePort(t)
	run("initdb", "-D", "pg", "-U", "chandler", "-A", "trust", "--no-sync")
	run("pg_ctl", "-D", "pg", "-l", "pg/log", "-o", fmt.Sprintf(`-h 127.0.0.1 -p %d -k ""`, port), "start")
	t.Cleanup(func() { run("pg_ctl", "-D", "pg", "-m", "immediate", "stop") })
	return fmt.Sprintf("postgres://chandler@127.0.0.1:%d/postgres", port)
}

var shopConfig = store.Config{Model: state.Model{Name: "shop"}}

// backUpShop returns the backup of a model with one application, and that application.
func backUpShop(t *testing.T) (string, state.Ref) {
	records := must(store.New(shopConfig))
	spec := webSpec()
	spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("hunter2")}
	web := must(records.AddApplication(t.Context(), store.Application{Name: "web", Spec: spec, Scale: 1}))
	var backup bytes.Buffer
	require.NoError(t, records.Backup(t.Context(), &backup))
	return backup.String(), web
}

func TestBackupRestoresToMemoryAndToAFile(t *testing.T) {
	t.Parallel()
	backup, web := backUpShop(t)
	path := filepath.Join(t.TempDir(), "state.db")
	_, err := boltstore.Open(path, store.Config{MustExist: true})
	require.ErrorIs(t, err, errors.NotFound)
	require.ErrorIs(t, boltstore.Restore(path, strings.NewReader(backup[:len(backup)/2])), errors.NotValid)
	require.NoError(t, boltstore.Restore(path, strings.NewReader(backup)))
	require.ErrorIs(t, boltstore.Restore(path, strings.NewReader(backup)), errors.AlreadyExists)

	onFile := must(boltstore.Open(path, store.Config{MustExist: true}))
	defer func() { require.NoError(t, onFile.Close()) }()
	for _, records := range []*store.Store{onFile, must(store.Restore(strings.NewReader(backup), store.Config{}))} {
		require.Equal(t, "hunter2", found(records.Application(t.Context(), web)).Workload.Spec.SecretEnv["TOKEN"].Reveal())
		require.NoError(t, records.Lead(t.Context(), func(ctx context.Context, term *store.Store) error { return term.Scale(ctx, web, 2) }))
		require.Equal(t, 2, found(records.Application(t.Context(), web)).Workload.Scale)
	}

	require.NoError(t, os.Rename(path, path+".moved"))
	require.ErrorIs(t, onFile.Scale(t.Context(), web, 3), boltstore.ErrMoved)
	require.NoError(t, os.Rename(path+".moved", path))
}

func runReplica(ctx context.Context, url string, cloud units.Broker) error {
	records, err := pgstore.Open(ctx, url, store.Config{Model: state.Model{Name: "shop"}})
	if err != nil {
		return err
	}
	err = records.Lead(ctx, func(ctx context.Context, term *store.Store) error {
		return units.Run(ctx, units.Config{State: term.Units(), Broker: cloud})
	})
	if closeErr := records.Close(); closeErr != nil {
		return closeErr
	}
	return err
}

var _ = []error{store.ErrUnavailable, store.ErrUnknown}

func TestSecondReplicaLeadsWhenTheFirstStops(t *testing.T) {
	t.Parallel()
	url, cloud := startPostgreSQL(t), brokertest.NewFake()
	ctx := within(t, 2*waitTimeout)
	backup, web := backUpShop(t)
	require.NoError(t, pgstore.Restore(ctx, url, strings.NewReader(backup)))

	first := keep(t, worker.Go(func(ctx context.Context) error { return runReplica(ctx, url, cloud) }))
	records := must(pgstore.Open(ctx, url, store.Config{Model: shopConfig.Model, Lease: 5 * time.Second, StallLimit: 2 * time.Second, Logger: silent}))
	t.Cleanup(func() { require.NoError(t, records.Close()) })
	require.NoError(t, records.WaitLive(ctx, web, store.Units))

	second := keep(t, records.LeadWorkers(worker.SupervisorConfig{}, func(term *store.Store) []worker.Child {
		return []worker.Child{{Name: "units", Run: func(ctx context.Context) error {
			return units.Run(ctx, units.Config{State: term.Units(), Broker: cloud})
		}}}
	}))
	require.NoError(t, worker.Stop(first))
	require.NoError(t, records.Scale(ctx, web, 3))
	require.NoError(t, records.WaitLive(ctx, web, store.Units))
	require.Len(t, cloud.Inspect("web").Status.Units, 3)

	registry := prometheus.NewRegistry()
	registry.MustRegister(must(metrics.New(metrics.Config{Root: second.(worker.Reporter)})))
	leader := second.(worker.Reporter).Report().Lead.Leader
	require.Subset(t, gatherMetrics(registry), map[string]float64{
		"gauge chandler_leading worker=/":                           1,
		"gauge chandler_leader_info leader=" + leader + " worker=/": 1,
	})
}
