package worker_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/chandler-go/chandler/worker"
)

func ExampleGo() {
	w := worker.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return fmt.Errorf("serving: %w", ctx.Err())
	})
	fmt.Println(worker.Stop(w))
	// Output: <nil>
}

func ExampleGroup() {
	g := worker.NewGroup(func(ctx context.Context, g *worker.Group) error {
		watcher := worker.Go(func(context.Context) error { return errors.New("connection lost") })
		if err := g.Add("watcher", watcher); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	})
	fmt.Println(g.Wait())
	// Output: worker "watcher": connection lost
}

func ExampleSupervisor() {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	serving := make(chan struct{})
	for _, child := range []worker.Child{{
		Name:  "api",
		Needs: []string{"db"},
		Run: func(ctx context.Context) error {
			fmt.Println("api up")
			close(serving)
			<-ctx.Done()
			fmt.Println("api down")
			return nil
		},
	}, {
		Name:         "db",
		SignalsReady: true,
		Run: func(ctx context.Context) error {
			fmt.Println("db up")
			worker.Ready(ctx)
			<-ctx.Done()
			fmt.Println("db down")
			return nil
		},
	}} {
		if err := s.Add(child); err != nil {
			log.Fatal(err)
		}
	}
	<-serving
	fmt.Println(worker.Stop(s))
	// Output:
	// db up
	// api up
	// api down
	// db down
	// <nil>
}

func ExampleProvide() {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	db, handle := worker.Provide("db",
		func(context.Context) (string, error) { return "a connection", nil },
		func(connection string) error { fmt.Println("closing", connection); return nil })
	done := make(chan struct{})
	migrate := worker.Child{Name: "migrate", Needs: []string{"db"}, Once: true, Run: func(ctx context.Context) error {
		defer close(done)
		connection, err := handle.Get(ctx)
		fmt.Println(worker.Path(ctx), "has", connection)
		return err
	}}
	if err := errors.Join(s.Add(db), s.Add(migrate)); err != nil {
		log.Fatal(err)
	}
	<-done
	fmt.Println(worker.Stop(s))
	// Output:
	// migrate has a connection
	// closing a connection
	// <nil>
}

// Run is the last call of a main function: it returns once ctx has ended and every
// child has stopped.
func ExampleRun() {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	openDatabase := func(context.Context) (worker.Worker, error) {
		fmt.Println("database open")
		return worker.Go(func(ctx context.Context) error { <-ctx.Done(); return nil }), nil
	}
	serveAPI := func(ctx context.Context) error {
		fmt.Println("serving")
		interrupt() // as a signal would
		<-ctx.Done()
		return nil
	}

	run := func() error {
		s, err := worker.NewSupervisor(worker.SupervisorConfig{})
		if err != nil {
			return err
		}
		err = errors.Join(
			s.Add(worker.Child{Name: "db", Start: openDatabase}),
			s.Add(worker.Child{Name: "api", Run: serveAPI, Needs: []string{"db"}}),
		)
		if err != nil {
			return errors.Join(err, worker.Stop(s))
		}
		return worker.Run(ctx, s)
	}
	fmt.Println(run())
	// Output:
	// database open
	// serving
	// <nil>
}
