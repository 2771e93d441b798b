package tracing_test

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/tracing"
	"github.com/chandler-go/chandler/state/store"
)

func Example() {
	// The host calls this with its provider and its driver.
	_ = func(ctx context.Context, provider trace.TracerProvider, driver provision.Driver[string, string]) error {
		st, err := store.New(store.Config{TraceParent: tracing.TraceParent})
		if err != nil {
			return err
		}
		names, err := store.Resources[string, string](st, "dns")
		if err != nil {
			return err
		}
		config := provision.Config[string, string]{Name: "dns", State: names, Driver: driver}
		config.Intercept = tracing.NewInterceptor(provider)
		return provision.Run(ctx, config)
	}
}
