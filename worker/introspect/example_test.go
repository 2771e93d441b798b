package introspect_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
)

func Example() {
	root, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = worker.Stop(root) }()

	page, err := introspect.NewPage(introspect.PageConfig{Root: root, Title: "My agent"})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /workers.json", introspect.JSON(root))
	mux.Handle("GET /healthz", introspect.Health(root))
	mux.Handle("GET /readyz", introspect.Ready(root))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Print(response.Code, " ", response.Body)
	// Output: 200 ok
}
