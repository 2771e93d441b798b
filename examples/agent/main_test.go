package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// agent is a run in the current directory. Killing it is what SIGTERM does.
type agent struct {
	worker.Worker
	port   workertest.Port
	reload chan os.Signal
}

func start(t *testing.T) *agent {
	a := &agent{reload: make(chan os.Signal)}
	a.Worker = worker.Go(func(ctx context.Context) error { return run(ctx, a.reload, httpserver.Config{Listen: a.port.Listen}) })
	t.Cleanup(func() { workertest.CleanStop(t, a) })
	return a
}

// visit returns the page, or "down".
func (a *agent) visit() string {
	synctest.Wait()
	client := http.Client{Transport: &http.Transport{DialContext: a.port.Dial, DisableKeepAlives: true}}
	response, err := client.Get("http://agent/")
	if err != nil {
		return "down"
	}
	defer func() { _ = response.Body.Close() }()
	page, _ := io.ReadAll(response.Body)
	return string(page)
}

func greet(t *testing.T, text string) {
	require.NoError(t, os.WriteFile("greeting.txt", []byte(text+"\n"), 0o600))
}

// visitsIn fails if the file is still open elsewhere.
func visitsIn(t *testing.T, file string) (visits uint64) {
	synctest.Wait()
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	require.NoError(t, err)
	require.NoError(t, db.View(func(tx *bbolt.Tx) error { visits = tx.Bucket([]byte("visits")).Sequence(); return nil }))
	require.NoError(t, db.Close())
	return visits
}

func TestAgentServesReloadsAndStopsInOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		a := start(t)
		require.Equal(t, "down", a.visit(), "it has no configuration")
		greet(t, "Hello")
		time.Sleep(time.Second)
		require.Equal(t, "Hello, visitor 1\n", a.visit())

		greet(t, "Welcome")
		for range 10 {
			time.Sleep(20 * time.Second)
			a.reload <- syscall.SIGHUP
			require.Contains(t, a.visit(), "Welcome", "a reload takes no time")
		}

		workertest.CleanStop(t, a)
		require.Equal(t, "down", a.visit())
		require.EqualValues(t, 11, visitsIn(t, "agent.db"))
		require.Equal(t, "Welcome, visitor 12\n", start(t).visit())
	})
}

func TestAgentBacksUpOnceAnHour(t *testing.T) {
	t.Chdir(t.TempDir())
	greet(t, "Hello")
	synctest.Test(t, func(t *testing.T) {
		a := start(t)
		for hour := range uint64(24) {
			a.visit()
			require.NoFileExists(t, "backup.db")
			time.Sleep(time.Hour)
			require.Equal(t, hour+1, visitsIn(t, "backup.db"))
			require.NoError(t, os.Remove("backup.db"))
		}
	})
}
