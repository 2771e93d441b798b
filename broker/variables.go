package broker

import (
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/state"
)

// Variables are those that every broker gives a unit, by name. A broker puts them
// in the unit's environment, and expands its spec with them.
type Variables map[string]string

// UnitVariables returns PORT, PORT_<number> and STORAGE_<NAME> for one unit of a
// spec. port gives the port that it must listen on for a declared one, and path
// the place where it sees a filesystem. A broker that has files and needs adds
// state.FilesVariable, and calls [Variables.AddNeed] and [Variables.AddNeedPort].
func UnitVariables(spec state.Spec, port func(declared uint16) uint16, path func(storage string) string) Variables {
	variables := Variables{}
	for i, declared := range spec.Ports {
		number := strconv.Itoa(int(port(declared.Number)))
		variables[state.PortVariable(declared.Number)] = number
		if i == 0 {
			variables[state.FirstPortVariable] = number
		}
	}
	for name := range spec.Storage {
		variables[state.StorageVariable(name)] = path(name)
	}
	return variables
}

// AddNeed adds the address at which a need is reached.
func (v Variables) AddNeed(name, host string, port uint16) {
	v[state.NeedHostVariable(name)], v[state.NeedPortVariable(name)] = host, strconv.Itoa(int(port))
}

// AddNeedPort adds the port at which a declared port of a need is reached, on the same host
// as its first. Call it only for the results of state.Spec.FindNeedPorts, so that the units
// of other specs do not change when a need gains a port.
func (v Variables) AddNeedPort(name string, declared, port uint16) {
	v[state.NeedNumberedPortVariable(name, declared)] = strconv.Itoa(int(port))
}

// Expand returns a copy of a spec in which $(NAME) is the value of each of the
// variables, and $$(NAME) the text $(NAME). It changes the units' commands,
// and the values of their environment and files, secret or not. All other text stays
// as it is, and a value is not expanded again.
func (v Variables) Expand(spec state.Spec) state.Spec {
	pairs := make([]string, 0, 4*len(v))
	for name, value := range v {
		reference := "$(" + name + ")"
		pairs = append(pairs, "$"+reference, reference, reference, value)
	}
	expand := strings.NewReplacer(pairs...).Replace
	expandAll := func(words []string) {
		for i, word := range words {
			words[i] = expand(word)
		}
	}

	spec = *spec.Clone()
	expandAll(spec.Command)
	expandAll(spec.Args)
	for _, probe := range []*state.Probe{spec.Readiness, spec.Liveness} {
		if probe != nil {
			expandAll(probe.Command)
		}
	}
	for _, command := range spec.Init {
		expandAll(command)
	}
	for _, texts := range []map[string]string{spec.Env, spec.Files} {
		for name, text := range texts {
			texts[name] = expand(text)
		}
	}
	for _, secrets := range []map[string]state.Secret{spec.SecretEnv, spec.SecretFiles} {
		for name, secret := range secrets {
			secrets[name] = state.NewSecret(expand(secret.Reveal()))
		}
	}
	return spec
}
