package main

import (
	"context"
	"runtime/debug"

	"github.com/chandler-go/chandler/internal/test/tenanttest"
)

// tenantsWork compares a control plane of compositions with itself at a tenth of the size.
var tenantsWork = []work{{"tenants", []side{
	{"10000", func() []figure { return measureTenants(10_000) }},
	{"1000", func() []figure { return measureTenants(1_000) }},
}}}

func measureTenants(count int) []figure {
	// As in lifeOf, the collector's minimum heap would favour the smaller size.
	debug.SetGCPercent(-1)
	const changeCount = 1000
	ctx, plane := context.Background(), must(tenanttest.Start())
	converge := cpu(func() { check(plane.AddTenants(ctx, count)) })
	change := cpu(func() {
		for i := range changeCount {
			check(plane.ChangeTenant(ctx, i*count/changeCount))
		}
	})
	remove := cpu(func() { check(plane.RemoveTenants(ctx)) })
	check(plane.Stop())
	return []figure{
		{"CPU ms to converge", milliseconds(converge)},
		{"CPU µs to change one", milliseconds(change) * 1000 / changeCount},
		{"CPU ms to remove all", milliseconds(remove)},
	}
}
