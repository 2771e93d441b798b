package host

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/modelagent"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// operator is the host's side of the model's agent.
type operator struct {
	agent   Agent
	records *store.Store
	logger  *slog.Logger

	// shared says that other replicas take logins too.
	shared bool
	// address is the API's, from this machine.
	address netip.AddrPort

	logins logins
}

// advertise says where the agent logs in; with no addresses, where it did at the
// start. It returns them with their ports.
func (op *operator) advertise(ctx context.Context, addresses []string) ([]string, error) {
	if len(addresses) == 0 {
		addresses = op.agent.Advertise
	}
	if len(addresses) == 0 {
		addresses = []string{op.address.String()}
	}
	addresses = AddDefaultPort(addresses, op.address.Port())
	return addresses, op.records.SetOperatorInfo(ctx, state.OperatorInfo{
		APIAddresses: addresses, Image: op.agent.Image, Pull: op.agent.Pull, Version: modelagent.Version,
	})
}

// AddDefaultPort adds port to each address that has none.
func AddDefaultPort(addresses []string, port uint16) (completed []string) {
	for _, address := range addresses {
		if _, err := netip.ParseAddr(address); err == nil || !strings.Contains(address, ":") {
			address = net.JoinHostPort(address, strconv.Itoa(int(port)))
		}
		completed = append(completed, address)
	}
	return completed
}

// ValidateAddresses returns an error if they could not be advertised, on any port.
func ValidateAddresses(addresses []string) error {
	for i, completed := range AddDefaultPort(addresses, 1) {
		if (state.OperatorInfo{APIAddresses: []string{completed}, Version: modelagent.Version}).Validate() != nil {
			return errors.Errorf("address %q: must be a host with or without a port, like 10.0.0.1 or 10.0.0.1:17070", addresses[i])
		}
	}
	return nil
}

func (op *operator) newProvisioner(s *store.Store, cloud Cloud, ca *agenttls.Authority, logger *slog.Logger) (worker.Worker, error) {
	return modeloperator.New(modeloperator.Config{
		State: s.ModelOperator(), Broker: cloud.AgentBroker, Model: s.Model(), CACert: ca.Cert(),
		DataDir: op.agent.DataDir, LogDir: op.agent.LogDir, Command: op.agent.Command, Logger: logger,
	})
}
