//go:build linux || darwin

package local

import (
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/process"
	"github.com/chandler-go/chandler/state"
)

const (
	applicationVariable = "CHANDLER_APPLICATION"
	unitVariable        = "CHANDLER_UNIT"
)

// inheritedEnv returns the few of the host's variables that programs need in
// order to work at all. The rest may hold the host's own secrets.
func inheritedEnv() []string {
	env := []string{"PATH=/usr/local/bin:/usr/bin:/bin"}
	for _, name := range []string{"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LC_ALL"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// template is the part of a spec that a unit is made from. Units of one spec
// share one template, so comparing pointers says whether a unit is up to date.
type template struct {
	spec state.Spec
	// storage is the names in spec.Storage, in order.
	storage []string
	needs   needAddresses
	// run is that of a job, and otherwise zero.
	run state.Generation
	// superseded is nil while the template has the ports of the current revision.
	superseded atomic.Pointer[supersededRoutes]

	// The broker's mutex guards these. They are kept out of spec, since they can change
	// under a running unit.
	stop      state.Stop
	minReady  time.Duration
	stopFirst bool
	// proven is set once a unit of this template has been steady.
	proven bool
}

func newTemplate(spec state.Spec) *template {
	user := spec.User
	spec = *spec.ForUnits()
	if user != nil {
		spec.User = new(*user) // PrimaryGroup matters to this broker.
	}
	spec.Stop = state.Stop{}
	spec.Command, spec.Args = slices.Concat(spec.Command, spec.Args), nil
	for i := range spec.Ports {
		spec.Ports[i].Protocol = spec.Ports[i].Protocol.OrTCP()
	}
	return &template{spec: spec, storage: slices.Sorted(maps.Keys(spec.Storage))}
}

// setSettings copies the fields of spec that can change under a running unit.
func (t *template) setSettings(spec state.Spec) {
	t.stop, t.minReady, t.stopFirst = spec.Stop, spec.MinReady, spec.StopsFirst()
}

func (t *template) same(other *template) bool {
	return other != nil && t.run == other.run && maps.Equal(t.needs, other.needs) && t.spec.Equal(&other.spec)
}

// tcpPort returns the declared number of the first TCP port, or zero.
func (t *template) tcpPort() uint16 {
	for _, port := range t.spec.Ports {
		if port.Protocol == state.TCP {
			return port.Number
		}
	}
	return 0
}

// prepare returns the unit's spec with its variables expanded, and the command
// that runs it.
func (u *unit) prepare(ports portMap, mounts []state.Mount) (state.Spec, process.Command, error) {
	account, err := lookUpAccount(u.template.spec.User)
	if err != nil {
		return state.Spec{}, process.Command{}, err
	}
	paths := map[string]string{}
	for _, m := range mounts {
		paths[m.Storage] = m.Attachment.Path
	}
	variables := broker.UnitVariables(u.template.spec,
		func(declared uint16) uint16 { return ports[declared] },
		func(storage string) string { return paths[storage] })
	for key, port := range u.template.needs {
		if key.declared == 0 {
			variables.AddNeed(key.name, loopback.String(), port)
		} else {
			variables.AddNeedPort(key.name, key.declared, port)
		}
	}
	if u.template.spec.HasFiles() {
		variables[state.FilesVariable] = u.filesDir()
	}
	spec := variables.Expand(u.template.spec)

	own := maps.Clone(variables)
	maps.Copy(own, spec.Env)
	for name, secret := range spec.SecretEnv {
		own[name] = secret.Reveal()
	}
	env := slices.Concat(account.overrideEnv(u.broker.inherited), u.env)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		env = append(env, name+"="+own[name])
	}
	return spec, process.Command{Args: spec.Command, Env: env, Dir: u.broker.config.WorkDir, User: account.user, Output: u.log}, nil
}
