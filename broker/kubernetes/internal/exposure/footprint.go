package exposure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// A host may lack the permission to list Ingresses or HTTPRoutes, and then cannot ask the
// cluster whether an application has one. The application's footprint records that instead.
// It lists the exposure types whose objects may exist, as in "ingress,httproute".

// routingKind is a kind of object that exposes by hostname.
type routingKind struct {
	exposureType exposureType
	watchedKind
}

type watchedKind interface {
	kube.Deleter
	Ready(context.Context) error
	Has(kube.Owner) bool
}

func (m *Manager) listRoutingKinds() []routingKind {
	return []routingKind{{typeIngress, m.ingresses}, {typeHTTPRoute, m.httpRoutes}}
}

// isInFootprint is true for the empty footprint, which means that the footprint is unknown.
func (k routingKind) isInFootprint(footprint state.Footprint) bool {
	return footprint == "" || slices.Contains(strings.Split(string(footprint), ","), string(k.exposureType))
}

func (k routingKind) mayExist(app state.Ref, footprint state.Footprint) bool {
	return k.isInFootprint(footprint) || k.Has(newOwner(app))
}

// hasNeverHadHostname reports whether record proves that no exposure of it had a hostname.
func hasNeverHadHostname(record state.Firewall) bool {
	if record.Exposure == nil {
		return record.Generation == 1 && len(record.Holds) == 0 && len(record.Report.Endpoints) == 0
	}
	return record.Generation == 1 && record.Exposure.Hostname == ""
}

// ComputeFootprint returns the exposure types that app may have now, or after record has
// been applied. Until settled is true, an earlier request may still create an object.
func (m *Manager) ComputeFootprint(ctx context.Context, app state.Ref, record state.Firewall, settled bool) state.Footprint {
	owner, previous := newOwner(app), record.Report.Footprint
	if m.feed.Ready(ctx) != nil {
		return previous // Ensure creates nothing while the informers are down.
	}
	var desiredType exposureType
	if record.Life == state.Alive && record.Exposure != nil {
		if p, err := m.newPlan(broker.Exposure{Application: app, Exposure: *record.Exposure}); err == nil {
			desiredType = p.exposureType
		}
	}
	// An application has one object at a time, so a cached object rules out the other kinds.
	hasCachedObject := m.config.Services.Has(owner) || slices.ContainsFunc(m.listRoutingKinds(), func(kind routingKind) bool {
		return kind.Ready(ctx) == nil && kind.Has(owner)
	})
	if previous == "" && (hasCachedObject || hasNeverHadHostname(record)) {
		previous = state.NoFootprint
	}

	var possibleTypes []string
	for _, kind := range m.listRoutingKinds() {
		err := kind.Ready(ctx)
		mayBeCreated := kind.exposureType == desiredType && err == nil
		isProvedAbsent := errors.Is(err, errors.NotSupported) || settled && (err == nil || hasCachedObject)
		if mayBeCreated || kind.Has(owner) || kind.isInFootprint(previous) && !isProvedAbsent {
			possibleTypes = append(possibleTypes, string(kind.exposureType))
		}
	}
	return cmp.Or(state.Footprint(strings.Join(possibleTypes, ",")), state.NoFootprint)
}

// checkPermissions fails unless the host can list the kind that p asks for, and each kind
// that may have to be deleted. If ctx has no footprint, it only warns of a kind that it
// cannot rule out.
func (m *Manager) checkPermissions(ctx context.Context, p *plan) (warning string, _ error) {
	footprint, hasFootprint := broker.FootprintFrom(ctx)
	for _, kind := range m.listRoutingKinds() {
		isDesired := kind.exposureType == p.exposureType
		switch err := kind.Ready(ctx); {
		case isDesired && err != nil:
			return "", err
		case isDesired && !kind.isInFootprint(footprint):
			return "", errors.NewNotYetAvailable(nil, fmt.Sprintf("the %s is created once the stored footprint includes it", kind.exposureType))
		case err == nil, errors.Is(err, errors.NotSupported), !kind.mayExist(p.Application, footprint):
		case hasFootprint || kind.Has(p.owner):
			return "", fmt.Errorf("an earlier %s may still be open: %w", kind.exposureType, err)
		default:
			warning = joinMessages(warning, fmt.Sprintf("cannot check for an earlier %s: %v", kind.exposureType, err))
		}
	}
	return warning, nil
}
