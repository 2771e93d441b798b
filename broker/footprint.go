package broker

import (
	"context"

	"github.com/chandler-go/chandler/state"
)

type footprintKey struct{}

// WithFootprint returns a context for the calls about one application's exposure.
// It tells a broker that is a firewall.Planner what has been stored for it.
func WithFootprint(ctx context.Context, footprint state.Footprint) context.Context {
	return context.WithValue(ctx, footprintKey{}, footprint)
}

// FootprintFrom returns what [WithFootprint] was given. It reports false if the
// caller keeps no footprints.
func FootprintFrom(ctx context.Context) (_ state.Footprint, kept bool) {
	footprint, kept := ctx.Value(footprintKey{}).(state.Footprint)
	return footprint, kept
}
