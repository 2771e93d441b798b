//go:build linux || darwin

package processes_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/mounttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
)

// journalName is the file in the units' working directory to which each start on storage
// appends "<role>/<ordinal> <token>". The token identifies the filesystem's content.
const journalName = "journal"

// TestMain lets the test binary be a unit.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "serve" {
		log.Fatal(serve(os.Args[2], os.Args[3]))
	}
	mounttest.Enter()
	goleak.VerifyTestMain(m)
}

// serve answers on each declared port with "<version> <declared port>".
func serve(role, version string) error {
	if dir := os.Getenv("STORAGE_DATA"); dir != "" {
		if err := recordToken(role, filepath.Join(dir, "token")); err != nil {
			return err
		}
	}
	failures := make(chan error)
	for _, variable := range os.Environ() {
		name, port, _ := strings.Cut(variable, "=")
		if declared, isPort := strings.CutPrefix(name, "PORT_"); isPort {
			handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, version, " ", declared) })
			go func() { failures <- http.ListenAndServe("127.0.0.1:"+port, handler) }()
		}
	}
	return <-failures
}

func recordToken(role, path string) error {
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		token = []byte(rand.Text())
		err = atomicfile.Write(path, token)
	}
	if err != nil {
		return err
	}
	journal, err := os.OpenFile(journalName, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, ordinal, _ := strings.Cut(os.Getenv("CHANDLER_UNIT"), "/")
	_, err = fmt.Fprintf(journal, "%s/%s %s\n", role, ordinal, token)
	return errors.Join(err, journal.Close())
}

// defect is what is wrong with a spec.
type defect string

const (
	noDefect   defect = ""
	crashes    defect = "crashes"
	misspelled defect = "misspelled"
)

// crashStatus is the exit status of a spec that crashes.
const crashStatus = 3

// newServerSpec returns a spec that runs serve, unless it has a defect.
func newServerSpec(role string, version int, kind defect, ports ...uint16) *state.Spec {
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	program := map[defect][]string{
		noDefect:   {self, "serve"},
		crashes:    {"sh", "-c", fmt.Sprint("exit ", crashStatus)},
		misspelled: {"no-such-program"},
	}[kind]
	spec := &state.Spec{Command: append(program, role, fmt.Sprint("v", version))}
	for _, number := range ports {
		spec.Ports = append(spec.Ports, state.Port{Number: number})
	}
	return spec
}

func newJobSpec(script string, needs ...string) *state.Spec {
	return &state.Spec{Job: true, Command: []string{"sh", "-c", script}, Needs: needs}
}

func withStorage(spec *state.Spec, storage state.StorageSpec) *state.Spec {
	spec.Storage = map[string]state.StorageSpec{"data": storage}
	return spec
}

func withNeeds(spec *state.Spec, needs ...string) *state.Spec {
	spec.Needs = needs
	return spec
}
