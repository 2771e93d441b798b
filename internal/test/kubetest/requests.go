package kubetest

import (
	"net/http"
	"slices"
	"sync"
)

// Requests records what passes through a transport.
type Requests struct {
	mu              sync.Mutex
	writes, watches []string
}

// Writes returns the method and path of each request so far that was not a GET.
func (r *Requests) Writes() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.writes)
}

// Watches returns the path of each watch that has been opened so far.
func (r *Requests) Watches() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.watches)
}

func (r *Requests) count(next http.RoundTripper) http.RoundTripper { return counter{r, next} }

type counter struct {
	*Requests
	next http.RoundTripper
}

func (c counter) RoundTrip(request *http.Request) (*http.Response, error) {
	c.mu.Lock()
	switch {
	case request.Method != http.MethodGet:
		c.writes = append(c.writes, request.Method+" "+request.URL.Path)
	case request.URL.Query().Get("watch") == "true":
		c.watches = append(c.watches, request.URL.Path)
	}
	c.mu.Unlock()
	return c.next.RoundTrip(request)
}
