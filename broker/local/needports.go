//go:build linux || darwin

package local

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/broker/local/internal/proxy"
	"github.com/chandler-go/chandler/state/atomicfile"
)

// needKey identifies one port of a need.
type needKey struct {
	name string
	// declared is the port's number in the need's spec, or zero for whichever port is first.
	declared uint16
}

// MarshalText returns "queue" for a first port, and "queue:15672" for a numbered one.
func (k needKey) MarshalText() ([]byte, error) {
	if k.declared == 0 {
		return []byte(k.name), nil
	}
	return fmt.Appendf(nil, "%s:%d", k.name, k.declared), nil
}

// UnmarshalText is the inverse of MarshalText.
func (k *needKey) UnmarshalText(text []byte) error {
	name, number, _ := strings.Cut(string(text), ":")
	declared, err := strconv.ParseUint(cmp.Or(number, "0"), 10, 16)
	*k = needKey{name, uint16(declared)}
	return err
}

// needPorts is the record of the needs' ports, which outlasts the broker. The broker's
// mutex guards it.
type needPorts struct {
	path   string
	logger *slog.Logger
	// byKey is what the file holds, but for changes that are unsaved.
	byKey   map[needKey]*needPort
	unsaved bool
	// warned says that the last save failed.
	warned bool
}

// needPort is kept for as long as it has a dependant. After a restart that includes
// those which the provisioner has not asked for yet.
type needPort struct {
	Port       uint16   `json:"port"`
	Dependants []string `json:"dependants"`
	// listener is nil until a dependant is asked for.
	listener *proxy.Listener
}

// load goes on without a record that it cannot read: units are given the new ports.
func (n *needPorts) load(config Config) {
	n.path, n.logger = filepath.Join(config.Dir, "needs.json"), config.Logger
	data, err := os.ReadFile(n.path)
	if err == nil {
		err = json.Unmarshal(data, &n.byKey)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		n.logger.Warn("cannot read the ports of needs, so they will have others", "file", n.path, "error", err)
	}
	if err != nil || n.byKey == nil {
		n.byKey = map[needKey]*needPort{}
	}
	maps.DeleteFunc(n.byKey, func(_ needKey, p *needPort) bool { return p == nil })
}

// at returns the need that has a port, or nil.
func (n *needPorts) at(port uint16) (name string, _ *needPort) {
	for key, p := range n.byKey {
		if p.Port == port {
			return key.name, p
		}
	}
	return "", nil
}

// setDependant records which needs' ports an application has.
func (n *needPorts) setDependant(application string, needs []needKey) {
	for key, p := range n.byKey {
		switch i, is := slices.Index(p.Dependants, application), slices.Contains(needs, key); {
		case is && i < 0:
			p.Dependants, n.unsaved = append(p.Dependants, application), true
		case !is && i >= 0:
			p.Dependants, n.unsaved = slices.Delete(p.Dependants, i, i+1), true
		}
	}
	if n.unsaved {
		n.closeUnused()
		n.save()
	}
}

func (n *needPorts) closeUnused() {
	for key, p := range n.byKey {
		if len(p.Dependants) == 0 {
			p.close()
			delete(n.byKey, key)
		}
	}
}

// save gives no error, since units must run on a full disk. The next change tries again.
func (n *needPorts) save() {
	data, err := json.Marshal(n.byKey)
	if len(n.byKey) == 0 {
		err = os.RemoveAll(n.path)
	} else if err == nil {
		err = atomicfile.WriteAlone(n.path, data)
	}
	if err != nil && !n.warned {
		n.logger.Warn("cannot record the ports of needs, so they may change at a restart", "error", err)
	}
	n.unsaved, n.warned = err != nil, err != nil
}

// close keeps the record.
func (n *needPorts) close() {
	for _, p := range n.byKey {
		p.close()
	}
}

func (p *needPort) close() {
	if p.listener != nil {
		closeNow(p.listener)
	}
}
