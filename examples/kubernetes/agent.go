//go:build linux || darwin

package main

import (
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/cli"
	"github.com/chandler-go/chandler/state"
)

const (
	// imageProgram is where the Dockerfile puts this program.
	imageProgram = "/chandler-example"

	// These are no flags, since anyone can read a command line.
	pullUserVariable     = "CHANDLER_PULL_USERNAME"
	pullPasswordVariable = "CHANDLER_PULL_PASSWORD"
)

// agent is the model's agent: this program again, in a pod.
type agent struct {
	image string
	pull  state.Credentials
}

func (a *agent) flags(set *flag.FlagSet) {
	set.Func("agent-image", "run the model's agent from this `image`, built from the Dockerfile; it needs -login (default: no agent)", cli.NonEmpty(&a.image))
}

// check refuses an agent that could never log in. The login API has no default
// address here, since any that pods can reach is open to the network.
func (a *agent) check(login cli.LoginFlags) error {
	switch {
	case a.image == "" && (login.Listen.IsValid() || login.Advertise != nil):
		return errors.New("-login and -advertise are for the model's agent, which needs -agent-image")
	case a.image == "":
		return nil
	case !login.Listen.IsValid():
		return errors.New("-agent-image needs -login, with an address of this machine that pods can reach")
	case login.Advertise == nil && staysInPod(login.Listen.String()):
		return fmt.Errorf("a pod cannot log in at %s: give -login or -advertise an address that pods can reach", login.Listen)
	}
	for _, address := range login.Advertise {
		if staysInPod(address) {
			return fmt.Errorf("a pod cannot log in at %s: give -advertise addresses that pods can reach", address)
		}
	}
	user, password := os.Getenv(pullUserVariable), os.Getenv(pullPasswordVariable)
	if (user == "") != (password == "") {
		return fmt.Errorf("set both $%s and $%s, or neither", pullUserVariable, pullPasswordVariable)
	}
	a.pull = state.Credentials{Username: user, Password: state.NewSecret(password)}
	return nil
}

// staysInPod reports whether an address, with or without a port, means the pod itself.
func staysInPod(address string) bool {
	if name, _, err := net.SplitHostPort(address); err == nil {
		address = name
	}
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.IsLoopback() || ip.Unmap().IsUnspecified()
	}
	return strings.EqualFold(address, "localhost")
}

func (a *agent) describe(host.Site) (*host.Agent, error) {
	if a.image == "" {
		return nil, nil
	}
	return &host.Agent{Image: a.image, Pull: a.pull, Command: []string{imageProgram, cli.AgentCommand, "-bind", "0.0.0.0"}}, nil
}
