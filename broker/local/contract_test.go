//go:build linux || darwin

package local_test

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/wrappertest"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

var hooks = brokertest.Hooks{Reach: func(ctx context.Context, endpoint state.Endpoint) error {
	_, err := get(ctx, oneShot, endpoint)
	return err
}}

func mount(t *testing.T, ordinal int, storage string) state.Mount {
	dir := t.TempDir()
	return state.Mount{
		Ordinal: ordinal, Storage: storage,
		Filesystem: state.StorageInfo{ProviderID: state.ProviderID(dir), Size: state.MiB}, Attachment: state.AttachmentInfo{Path: dir},
	}
}

var someStorage = state.StorageSpec{Provider: "rootfs", Size: state.MiB}

func TestUnitsContract(t *testing.T) {
	t.Parallel()
	wrappertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
		t.Parallel()
		r, token := newRig(t), filepath.Join(t.TempDir(), "token")
		var user *state.User
		if runtime.GOOS == "linux" && os.Geteuid() == 0 {
			user = &someUser
			r.admitUsers()
		}
		return brokertest.UnitsHarness{
			Broker: r.Broker, Spec: server(t, "hello"), Hooks: hooks,
			Crashing: new(shell("exit 3")), Succeeding: new(shell("true")),
			Shell: &state.Spec{Command: []string{"sh", "-c"}}, User: user, Suspends: true, UsesStable: true,
			Operator: &state.OperatorSpec{Command: []string{"sh", "-c", `printf %s "$CONTRACT_TOKEN" >"$0.new"; mv "$0.new" "$0"; exec sleep 1000`, token}},
			OperatorToken: func(state.Ref) string {
				text, _ := os.ReadFile(token) // The operator may not have started yet.
				return string(text)
			},
			Storage: someStorage,
			Mount:   func(_ state.Ref, ordinal int, storage string) state.Mount { return mount(t, ordinal, storage) },
			Kept: func(m state.Mount) bool {
				_, err := os.Stat(m.Attachment.Path)
				return err == nil
			},
			Kill:         func(_ state.Ref, unit state.Unit) { kill(t, unit) },
			Unchangeable: func(state.Ref) state.Spec { return state.Spec{Image: "no-command"} },
			Restart:      func() units.Broker { return r.restart() },
			Neighbour:    func() units.Broker { return newRig(t).Broker },
		}
	})
}

func TestFirewallContract(t *testing.T) {
	t.Parallel()
	wrappertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		t.Parallel()
		r := newRig(t)
		return brokertest.FirewallHarness{
			Broker: r.Broker, Units: r.Broker, Spec: server(t, "hello"), Hooks: hooks,
			FreePort: freePort,
			TakePort: func(port uint16) func() {
				l, err := listen(port)
				require.NoError(t, err)
				release := func() { _ = l.Close() }
				t.Cleanup(release)
				return release
			},
			Source: netip.MustParsePrefix("127.0.0.0/8"), Unsupported: state.UDP,
			Restart:   func() (firewall.Broker, units.Broker) { b := r.restart(); return b, b },
			Neighbour: func() firewall.Broker { return newRig(t).Broker },
		}
	})
}

func TestModelOperatorContract(t *testing.T) {
	t.Parallel()
	wrappertest.TestModelOperator(t, func(t *testing.T) brokertest.ModelOperatorHarness {
		t.Parallel()
		r, spec := newRig(t), server(t, "")
		// The greeting is what the agent read as it started.
		command := append([]string{"sh", "-c", `GREETING=$(cat "$CHANDLER_AGENT_CONF") exec "$@"`, "sh"}, spec.Command...)
		return brokertest.ModelOperatorHarness{
			Broker: r.Broker, Hooks: brokertest.Hooks{Model: r.config.Model},
			Agent: broker.ModelOperator{Command: command, Port: 17071, DataDir: r.config.Dir, LogDir: r.config.Dir},
			Running: func(ctx context.Context, status broker.ModelOperatorStatus) (config, start string, err error) {
				address := netip.MustParseAddrPort(status.Address)
				config, err = get(ctx, oneShot, state.Endpoint{Address: address.Addr().String(), Port: state.Port{Number: address.Port()}})
				return config, status.Status.Data["pid"], err
			},
			LoseConfig: func() { require.NoError(t, os.Remove(agentconf.Path(r.config.Dir, r.config.Model.Tag()))) },
			Restart:    func() modeloperator.Broker { return r.restart() },
			Neighbour:  func() modeloperator.Broker { return newRig(t).Broker },
		}
	})
}
