package httpserver_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/httpserver"
)

// The server is restarted if it fails, and drains its requests on an interrupt.
func Example() {
	supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()

	api := httpserver.Child("api", httpserver.Config{Addr: "127.0.0.1:8080", Handler: mux})
	if err := supervisor.Add(api); err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := worker.Run(ctx, supervisor); err != nil {
		log.Print(err)
	}
}
