package datadir

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/juju/errors"
)

// NewOwnerHandler returns the handler for OwnerListener, and must be served on no other.
func (d Directory) NewOwnerHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /backup", serveOutput(d.Backup))
	mux.Handle("POST /"+AcceptRollbackCommand, serveOutput(func(ctx context.Context) ([]byte, error) { return acceptRollback(ctx, d.Store) }))
	return mux
}

func serveOutput(run func(context.Context) ([]byte, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		output, err := run(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(output)))
		_, _ = w.Write(output) // The client sees that it is short.
	}
}

// postToHost calls a route of NewOwnerHandler.
func postToHost(ctx context.Context, conn net.Conn, route string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/"+route, nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, errors.Annotate(err, "asking the running host")
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(string(bytes.TrimSpace(body)))
	}
	return body, errors.Annotate(err, "asking the running host")
}
