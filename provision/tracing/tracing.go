// Package tracing records an OpenTelemetry span for each pass of a provisioner, and a child
// span for each call of its driver. It is the only package that links OpenTelemetry.
//
// Give the store the hook that records which span made an edit:
//
//	st, err := store.New(store.Config{TraceParent: tracing.TraceParent})
//
// and give each provisioner the interceptor:
//
//	config.Intercept = tracing.NewInterceptor(provider)
//
// A pass is the root of a trace, since it may run long after the edit, and on another replica.
// Until the record is active or gone, its spans have a link to the span of the edit. The
// driver's context has the call's span, so an instrumented client adds its own spans below it.
//
// A span has the record's name, UID and generation, and never its spec or outputs. An error is
// recorded with the record's secrets redacted. NotYetAvailable is an event, and not an error.
package tracing

import (
	"context"

	"github.com/juju/errors"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

const (
	scopeName         = "github.com/chandler-go/chandler/provision/tracing"
	traceParentHeader = "traceparent"
)

// TraceParent returns the W3C traceparent of the span in ctx, or "" if ctx has none. It is
// for store.Config.TraceParent.
func TraceParent(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceParentHeader]
}

// NewInterceptor returns the value for Intercept in a provisioner's Config. Its spans have
// names like "dns Pass" and "dns Ensure". For the global provider, pass otel.GetTracerProvider().
func NewInterceptor(provider trace.TracerProvider) provision.Interceptor {
	tracer := provider.Tracer(scopeName)
	return func(ctx context.Context, call provision.Call, next func(context.Context) error) error {
		ctx, span := tracer.Start(ctx, call.Provisioner+" "+string(call.Operation), trace.WithLinks(parseLinks(call.TraceParent)...), trace.WithAttributes(
			attribute.String("chandler.provisioner", call.Provisioner),
			attribute.String("chandler.operation", string(call.Operation)),
			attribute.String("chandler.record.name", call.Ref.Name),
			attribute.String("chandler.record.uid", string(call.Ref.UID)),
			attribute.Int64("chandler.record.generation", int64(call.Generation)),
		))
		defer span.End()
		err := next(ctx)
		if err != nil {
			recordError(span, err)
		}
		return err
	}
}

// parseLinks returns no link for a traceParent that is empty or malformed.
func parseLinks(traceParent string) []trace.Link {
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceParentHeader: traceParent})
	if link := trace.LinkFromContext(ctx); link.SpanContext.IsValid() {
		return []trace.Link{link}
	}
	return nil
}

func recordError(span trace.Span, err error) {
	// Clean bounds the text and makes it valid UTF-8, without which an exporter drops the batch.
	message := state.Status{Message: err.Error()}.Clean().Message
	if errors.Is(err, errors.NotYetAvailable) {
		span.AddEvent("waiting", trace.WithAttributes(attribute.String("chandler.message", message)))
	} else {
		span.SetStatus(codes.Error, message)
	}
}
