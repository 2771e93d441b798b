package main

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
	"github.com/chandler-go/chandler/worker/reconcile"
)

var exposureResource = schema.GroupVersionResource{Group: "chandler.example", Version: "v1", Resource: "exposures"}

type exposureSpec struct {
	Exposure *state.Exposure `json:"exposure,omitempty"`
}

// exposures is a firewall.State over one namespace's Exposures. A driver of your own needs
// no such adapter, and runs on the crdstate.State itself.
type exposures struct {
	records *crdstate.State[exposureSpec, state.FirewallReport]
}

func newExposures(config *rest.Config, namespace string) (exposures, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return exposures{}, err
	}
	records, err := crdstate.New[exposureSpec, state.FirewallReport](crdstate.Config{Client: client, Resource: exposureResource, Namespace: namespace})
	return exposures{records}, err
}

func (e exposures) WatchFirewalls(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return e.records.Watch(ctx, sink)
}

func (e exposures) Firewall(ctx context.Context, app state.Ref) (_ state.Firewall, found bool, _ error) {
	record, found, err := e.records.Get(ctx, app)
	report := record.Report.Observed
	report.Stale = record.Report.Stale
	return state.Firewall{Life: record.Life, Generation: record.Generation, Exposure: record.Spec.Exposure, Report: report, Paused: record.Paused}, found, err
}

func (e exposures) ReportFirewall(ctx context.Context, app state.Ref, report state.FirewallReport) error {
	stale := report.Stale
	report.Stale = false
	return e.records.Report(ctx, app, state.Report[state.FirewallReport]{Generation: report.Generation, Status: report.Status, Observed: report, Stale: stale})
}
