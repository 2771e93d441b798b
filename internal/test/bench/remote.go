package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

const remoteResourceCount = 10_000

// remoteWork converges resources on a state file. The agent shares the controller's process and
// cores, and reaches it over TLS and HTTP/2 on the loopback interface.
var remoteWork = []work{
	{"remote-agent", []side{
		{"local", func() []figure { return measureConvergence(false) }},
		{"remote", func() []figure { return measureConvergence(true) }},
	}},
}

func measureConvergence(isRemote bool) []figure {
	ctx, directory := context.Background(), must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(directory)) }()
	s := must(boltstore.Open(filepath.Join(directory, "state.db"), store.Config{}))
	defer func() { check(s.Close()) }()
	table := must(store.Resources[image, struct{}](s, "things"))
	var resources []store.Resource[image]
	for _, name := range namesOf(remoteResourceCount) {
		resources = append(resources, store.Resource[image]{Name: name, Spec: image{"v0"}})
	}
	refs := must(table.PutAll(ctx, resources))

	var callCount, connectionCount, requestCount atomic.Int64
	config := provision.Config[image, struct{}]{Name: "things", State: table, Driver: countingDriver{&callCount}, Idempotent: true, Logger: quiet}
	if isRemote {
		server := httptest.NewUnstartedServer(must(remote.NewHandler(remote.HandlerConfig{Logger: quiet, Authorize: func(*http.Request) (remote.Grant, error) {
			requestCount.Add(1)
			return remote.Grant{Store: s, Agent: "agent", Kinds: []string{"things"}}, nil
		}})))
		server.EnableHTTP2 = true
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connectionCount.Add(1)
			}
		}
		server.StartTLS()
		defer server.Close()
		client := must(remote.NewClient(remote.ClientConfig{URLs: []string{server.URL}, HTTPClient: server.Client(), Logger: quiet}))
		defer func() { check(client.Close()) }()
		config.State = client.Resources[image, struct{}]("things")
	}

	var p worker.Worker
	var elapsed time.Duration
	used := cpu(func() {
		elapsed = timed(func() {
			p = must(provision.New(config))
			until(func() bool { return callCount.Load() >= remoteResourceCount })
			for _, ref := range refs {
				check(table.WaitLive(ctx, ref))
			}
		})
	})
	check(worker.Stop(p))
	if callCount.Load() != remoteResourceCount {
		log.Panicf("%d resources took %d calls of Ensure", remoteResourceCount, callCount.Load())
	}
	return []figure{
		{"ms", milliseconds(elapsed)}, {"ms of CPU", milliseconds(used)},
		{"connections", float64(connectionCount.Load())}, {"requests", float64(requestCount.Load())},
	}
}
