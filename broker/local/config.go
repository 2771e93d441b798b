//go:build linux || darwin

package local

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Config configures a [Broker]. Only Model and Dir are required.
type Config struct {
	Model state.Model
	// Dir holds the units' logs and files, and the records of their processes and of
	// their needs' ports. It is made if need be, and serves one broker at a time.
	Dir string
	// DataDir is the host's own directory above Dir and the units' storage. While a unit
	// has a user, an ACL entry lets that user pass through the directories from there
	// down to its storage and files. The broker first closes what else is in them, and
	// never changes a directory above. Default: Dir.
	DataDir string
	// WorkDir is where units run, and where a relative command is found.
	// Default: the host's working directory when New is called.
	WorkDir string
	// Bind is the address on which exposed ports are opened. 0.0.0.0 means every
	// IPv4 address, and :: every address. Default 127.0.0.1.
	Bind netip.Addr
	// Owner is the program that owns each unit's processes on Linux: the command
	// chandler-owner, or any other program that imports this package. Default: the
	// host's own, whose main function and nearly all of whose init functions do not
	// run there. A host that is not a Go executable, such as a plugin, must set it.
	Owner string

	// Backoff spaces the restarts of a unit.
	Backoff backoff.Policy
	// MinUptime is how long a process must last to be trusted: before a unit
	// with no TCP port or readiness probe is running, and before a rollout
	// goes on from each new unit. Default 1.5s.
	MinUptime time.Duration
	// StartTimeout is how long a new process may take to be ready before its
	// unit shows an error and its liveness probe starts. The unit also shows an error
	// once an init command has run, or a process has stopped being ready, for this long.
	// The command or process runs on. Default 1m.
	StartTimeout time.Duration

	// Drain is how long a unit that must go may finish its connections before
	// they are closed and it gets its stop signal. Grace is the time from then to
	// SIGKILL, unless its spec gives one. Default 10s each.
	Drain, Grace time.Duration
	// ConnectWait is how long a connection waits when no unit is ready and one is on
	// its way. Default: Drain plus Grace plus 10s.
	ConnectWait time.Duration

	// MaxLogSize is the most output that is kept for a unit. It is at least
	// 1KiB. Default 10MiB.
	MaxLogSize state.Size
	// MaxUnits bounds the sum of the applications' scales, so that a slip of the
	// finger cannot swamp the machine. Default 1,000.
	MaxUnits int

	// Logger gets the starts and ends of processes. Default: slog.Default, with the model's name.
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if err := c.Model.Validate(); err != nil {
		return fmt.Errorf("local: Model: %w", err)
	}
	if err := c.Backoff.Validate(); err != nil {
		return fmt.Errorf("local: Backoff: %w", err)
	}
	switch {
	case c.Dir == "":
		return invalid.Errorf("local: Dir must be set")
	case c.Bind.IsMulticast():
		return invalid.Errorf("local: Bind must not be a multicast address")
	case c.MaxLogSize != 0 && (c.MaxLogSize < state.KiB || c.MaxLogSize > state.PiB):
		return invalid.Errorf("local: MaxLogSize must be from 1KiB to 1PiB")
	case c.MaxUnits < 0:
		return invalid.Errorf("local: MaxUnits must not be negative")
	}
	for _, field := range []struct {
		name  string
		value time.Duration
	}{{"MinUptime", c.MinUptime}, {"StartTimeout", c.StartTimeout}, {"Drain", c.Drain}, {"Grace", c.Grace}, {"ConnectWait", c.ConnectWait}} {
		if field.value < 0 {
			return invalid.Errorf("local: %s must not be negative", field.name)
		}
	}
	return nil
}

// resolved fills in the defaults, and makes the paths absolute.
func (c Config) resolved() (_ Config, err error) {
	c.Bind = cmp.Or(c.Bind.Unmap(), loopback)
	c.MinUptime = cmp.Or(c.MinUptime, 1500*time.Millisecond)
	c.StartTimeout = cmp.Or(c.StartTimeout, time.Minute)
	c.Drain = cmp.Or(c.Drain, 10*time.Second)
	c.Grace = cmp.Or(c.Grace, state.DefaultGrace)
	c.ConnectWait = cmp.Or(c.ConnectWait, min(c.Drain, time.Hour)+min(c.Grace, time.Hour)+10*time.Second)
	c.MaxLogSize = cmp.Or(c.MaxLogSize, 10*state.MiB)
	c.MaxUnits = cmp.Or(c.MaxUnits, 1000)
	c.Logger = cmp.Or(c.Logger, slog.Default().With("model", c.Model.Name))

	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return c, errors.Annotate(err, "local: Dir")
	}
	if c.DataDir, err = filepath.Abs(cmp.Or(c.DataDir, c.Dir)); err != nil {
		return c, errors.Annotate(err, "local: DataDir")
	}
	if c.WorkDir, err = filepath.Abs(c.WorkDir); err != nil {
		return c, errors.Annotate(err, "local: WorkDir")
	}
	if info, err := os.Stat(c.WorkDir); err != nil || !info.IsDir() {
		return c, invalid.Errorf("local: WorkDir %s must be a directory", c.WorkDir)
	}
	if c.Owner != "" {
		if c.Owner, err = exec.LookPath(c.Owner); err != nil {
			return c, invalid.Errorf("local: Owner: %w", err)
		}
		c.Owner, err = filepath.Abs(c.Owner)
	}
	return c, errors.Annotate(err, "local: Owner")
}
