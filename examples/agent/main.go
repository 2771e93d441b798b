// Command agent is a whole agent: a database, its migration, an HTTP server, a
// configuration that SIGHUP reloads, and an hourly backup. SIGTERM stops them in order.
//
//	echo Hello > greeting.txt && go run ./examples/agent
//	curl 127.0.0.1:8080
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/schedule"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	if err := run(ctx, reload, httpserver.Config{Addr: "127.0.0.1:8080"}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, reload <-chan os.Signal, server httpserver.Config) error {
	db, handle := worker.Provide("db", func(context.Context) (*bbolt.DB, error) {
		return bbolt.Open("agent.db", 0o600, &bbolt.Options{Timeout: time.Second})
	}, (*bbolt.DB).Close)
	update := func(ctx context.Context, change func(*bbolt.Tx) error) error {
		db, err := handle.Get(ctx)
		if err != nil {
			return err
		}
		return db.Update(change)
	}
	migrate := worker.Child{Name: "migrate", Needs: []string{"db"}, Once: true, Run: func(ctx context.Context) error {
		return update(ctx, func(tx *bbolt.Tx) error { _, err := tx.CreateBucketIfNotExists([]byte("visits")); return err })
	}}

	config, greeting := worker.Provide("config", func(context.Context) ([]byte, error) { return os.ReadFile("greeting.txt") }, nil)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var visit uint64
		count := func(tx *bbolt.Tx) (err error) { visit, err = tx.Bucket([]byte("visits")).NextSequence(); return err }
		text, err := greeting.Get(r.Context())
		if err = errors.Join(err, update(r.Context(), count)); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintf(w, "%s, visitor %d\n", bytes.TrimSpace(text), visit)
	})
	api := httpserver.Child("api", server)
	api.Needs = []string{"config", "db", "migrate"}

	backup, jobErr := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(time.Hour), Run: func(ctx context.Context) error {
		return update(ctx, func(tx *bbolt.Tx) error { return tx.CopyFile("backup.db", 0o600) })
	}})
	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		return err
	}
	reloader := worker.Child{Name: "reloader", Run: func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-reload:
				if err := s.Restart(ctx, "config"); err != nil {
					return err
				}
			}
		}
	}}
	if err := errors.Join(jobErr, s.Add(db), s.Add(migrate), s.Add(config), s.Add(api), s.Add(reloader),
		s.Add(worker.Child{Name: "backup", Needs: []string{"db", "migrate"}, Run: backup.Run})); err != nil {
		return errors.Join(err, worker.Stop(s))
	}
	return worker.Run(ctx, s)
}
