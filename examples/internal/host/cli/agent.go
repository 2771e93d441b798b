package cli

import (
	"cmp"
	"context"
	"flag"
	"net/netip"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/modelagent"
	"github.com/chandler-go/chandler/examples/internal/login"
)

// AgentCommand is the subcommand that is the model's agent. Its health is served on
// loopback, so in a pod it is followed by "-bind", "0.0.0.0".
const AgentCommand = "agent"

func newAgentCommand() Command {
	var bind netip.Addr
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	return Command{
		Name: AgentCommand, Summary: "be the model's agent, which the host starts: log in, and serve health on $PORT",
		Flags: func(set *flag.FlagSet) {
			set.TextVar(&bind, "bind", loopback, "the IP `address` to serve on; 0.0.0.0 means all")
		},
		Run: func(ctx context.Context) error { return modelagent.Run(ctx, cmp.Or(bind, loopback)) },
	}
}

// listAgentCommands returns the commands that act on the agent of a running host.
func (p Program) listAgentCommands() []Command {
	var (
		o       options
		request login.Request
	)
	flags := func(set *flag.FlagSet) { p.addHostFlags(set, &o) }
	return []Command{{
		Name: "rotate", Usage: hostUsage, Summary: "have a running host give its agent a new password",
		Flags: flags,
		Run:   func(ctx context.Context) error { return p.callHostWithTimeout(ctx, o, login.Rotate, request) },
	}, {
		Name: "advertise", Usage: hostUsage + " [ADDRESS...]",
		Summary: "tell a running host where its agent logs in; with no address, where it did at the start",
		Flags:   flags,
		Args: func(addresses []string) error {
			if slices.ContainsFunc(addresses, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
				return errors.New("flags go before the addresses")
			}
			request.Addresses = addresses
			return host.ValidateAddresses(addresses)
		},
		Run: func(ctx context.Context) error { return p.callHostWithTimeout(ctx, o, login.Advertise, request) },
	}}
}

// getAgent applies -login and -advertise. It returns nil if the cloud runs no agent.
func (p Program) getAgent(o options, site host.Site) (*host.Agent, error) {
	if p.Agent == nil {
		return nil, nil
	}
	agent, err := p.Agent(site)
	switch {
	case err != nil:
		return nil, err
	case agent == nil && (o.login.IsValid() || o.advertise != nil):
		return nil, errors.New("-login and -advertise are for an agent, and this host runs none")
	case agent == nil:
		return nil, nil
	}
	if o.login.IsValid() {
		agent.Listen = o.login
	}
	if o.advertise != nil {
		agent.Advertise = o.advertise
	}
	return agent, nil
}
