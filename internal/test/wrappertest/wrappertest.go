// Package wrappertest runs the contract suites through wrappers that have only the
// required methods and Unwrap. A suite then reaches every optional interface through
// Unwrap, so one run checks both the implementation and the lookup.
package wrappertest

import (
	"testing"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
)

// UnitsBroker wraps a units.Broker.
type UnitsBroker struct{ units.Broker }

// Unwrap returns the wrapped broker.
func (w UnitsBroker) Unwrap() units.Broker { return w.Broker }

// FirewallBroker wraps a firewall.Broker.
type FirewallBroker struct{ firewall.Broker }

// Unwrap returns the wrapped broker.
func (w FirewallBroker) Unwrap() firewall.Broker { return w.Broker }

// OperatorBroker wraps a modeloperator.Broker.
type OperatorBroker struct{ modeloperator.Broker }

// Unwrap returns the wrapped broker.
func (w OperatorBroker) Unwrap() modeloperator.Broker { return w.Broker }

// Source wraps a storage.Source.
type Source struct{ storage.Source }

// Unwrap returns the wrapped source.
func (w Source) Unwrap() storage.Source { return w.Source }

// Mounter wraps a storage.Mounter.
type Mounter struct{ storage.Mounter }

// Unwrap returns the wrapped mounter.
func (w Mounter) Unwrap() storage.Mounter { return w.Mounter }

// WrapProvider wraps each part that provider has.
func WrapProvider(provider storage.Provider) storage.Provider {
	if provider.Filesystems != nil {
		provider.Filesystems = Source{provider.Filesystems}
	}
	if provider.Volumes != nil {
		provider.Volumes = Source{provider.Volumes}
	}
	if provider.Mounter != nil {
		provider.Mounter = Mounter{provider.Mounter}
	}
	return provider
}

// TestUnits is brokertest.TestUnits with the harness's Broker wrapped.
func TestUnits(t *testing.T, newHarness func(*testing.T) brokertest.UnitsHarness) {
	brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
		harness := newHarness(t)
		harness.Broker = UnitsBroker{harness.Broker}
		return harness
	})
}

// TestFirewall is brokertest.TestFirewall with the harness's Broker and Units wrapped.
func TestFirewall(t *testing.T, newHarness func(*testing.T) brokertest.FirewallHarness) {
	brokertest.TestFirewall(t, func(t *testing.T) brokertest.FirewallHarness {
		harness := newHarness(t)
		harness.Broker, harness.Units = FirewallBroker{harness.Broker}, UnitsBroker{harness.Units}
		return harness
	})
}

// TestModelOperator is brokertest.TestModelOperator with the harness's Broker wrapped.
func TestModelOperator(t *testing.T, newHarness func(*testing.T) brokertest.ModelOperatorHarness) {
	brokertest.TestModelOperator(t, func(t *testing.T) brokertest.ModelOperatorHarness {
		harness := newHarness(t)
		harness.Broker = OperatorBroker{harness.Broker}
		return harness
	})
}

// TestProvider is storagetest.TestProvider with the harness's Provider wrapped.
func TestProvider(t *testing.T, newHarness func(*testing.T) storagetest.Harness) {
	storagetest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		harness := newHarness(t)
		harness.Provider = WrapProvider(harness.Provider)
		return harness
	})
}
