//go:build linux || darwin

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/web"
)

const (
	usualDemoPort = 8080
	// selfName is the name under which units find this program, whose own path
	// may change with each "go run".
	selfName = "chandler-example"
)

const demoModel = `
model: demo
applications:
  web:
    command: [%s, serve]
    scale: 3
    ports: [8080]
    storage:
      data: {size: 1MiB}
    expose: {port: %d}
`

// demo returns three units of this program behind a port that is free just now.
func (m *machine) demo() ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, errors.Annotate(err, "finding the demo's program")
	}
	quoted, err := json.Marshal(self)
	if err != nil {
		return nil, err
	}
	probe, err := web.ListenNear(netip.AddrPortFrom(m.bind, usualDemoPort))
	if err != nil {
		return nil, errors.Annotate(err, "choosing the demo's port")
	}
	return fmt.Appendf(nil, demoModel, quoted, probe.Addr().(*net.TCPAddr).Port), probe.Close()
}

// offerSelf puts this program on the PATH that units inherit, so that a model
// file has a server to try with nothing else installed.
func offerSelf(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A unit that has a user of its own must be able to pass through.
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o711)); err != nil {
		return err
	}
	link := filepath.Join(dir, selfName)
	// A link that is right stays, since a full disk may not take it again.
	if target, _ := os.Readlink(link); target != self {
		_ = os.Remove(link) // If one is left, Symlink says so.
		if err := os.Symlink(self, link); err != nil {
			return err
		}
	}
	path := cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")
	if slices.Contains(filepath.SplitList(path), dir) {
		return nil
	}
	if len(filepath.SplitList(dir)) > 1 {
		return fmt.Errorf("%s cannot be on PATH: it has a colon", dir)
	}
	return os.Setenv("PATH", path+string(filepath.ListSeparator)+dir)
}

// serve is one unit. It says who it is and, if it has the storage "data", how many
// visits it has had.
func serve(ctx context.Context) error {
	port := os.Getenv("PORT")
	if port == "" {
		return errors.New("$PORT is not set: the host sets it for an application that has ports")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return err
	}
	greeting := cmp.Or(os.Getenv("GREETING"), "hello")
	// The status calls the unit "web/0" by its ID, "web-0".
	unit := cmp.Or(strings.Replace(os.Getenv("CHANDLER_UNIT"), "/", "-", 1), "a unit")
	fmt.Println(unit, "is listening on", listener.Addr())

	counter := &visits{dir: os.Getenv("STORAGE_DATA")}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		// Connections are what is balanced, and a browser would keep its first.
		w.Header().Set("Connection", "close")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		details := fmt.Sprintf("pid %d", os.Getpid())
		if counter.dir != "" {
			total, err := counter.add()
			if err != nil {
				http.Error(w, fmt.Sprintf("%s cannot count this visit: %v", unit, err), http.StatusInternalServerError)
				return
			}
			details += fmt.Sprintf(", visit %d", total)
		}
		fmt.Fprintf(w, "%s from %s (%s)\n", greeting, unit, details)
	})
	return web.Serve(ctx, listener, mux)
}
