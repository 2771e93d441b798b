package tracing_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/internal/test/storetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/tracing"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	spec struct {
		Failure  string
		Password state.Secret
	}
	pass = provision.Pass[spec, string]
)

// driver starts a span of its own, as an instrumented client does.
type driver struct{ tracer trace.Tracer }

func (d driver) Ensure(ctx context.Context, p *pass) error {
	_, span := d.tracer.Start(ctx, "request")
	span.End()
	message := "login with " + p.Spec.Password.Reveal() + " \xff"
	switch p.Spec.Failure {
	case "error":
		return errors.New(message)
	case "panic":
		panic(message)
	case "wait":
		return errors.NewNotYetAvailable(nil, message)
	}
	return nil
}

func (driver) Delete(context.Context, *pass) (bool, error) { return true, nil }

// fixture is two replicas: the leader runs the provisioner, and table is the other's.
type fixture struct {
	t        *testing.T
	table    *store.Table[spec, string]
	tracer   trace.Tracer
	exporter *tracetest.InMemoryExporter
}

func newFixture(t *testing.T) *fixture {
	exporter, database := tracetest.NewInMemoryExporter(), sharedtest.NewDatabase()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	logger := slog.New(slog.DiscardHandler)
	open := func(replica string) *store.Store {
		st, err := storetest.OpenShared(t.Context(), database.Connect(), store.Config{Replica: replica, TraceParent: tracing.TraceParent})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, st.Close()) })
		return st
	}
	leader, follower := open("leader"), open("follower")
	table, err := store.Resources[spec, string](follower, "role")
	require.NoError(t, err)
	f := &fixture{t, table, provider.Tracer("test"), exporter}

	stopped := make(chan struct{})
	t.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		assert.NoError(t, leader.Lead(t.Context(), func(ctx context.Context, term *store.Store) error {
			roles, err := store.Resources[spec, string](term, "role")
			if err != nil {
				return err
			}
			config := provision.Config[spec, string]{Name: "roles", State: roles, Driver: driver{f.tracer}, Idempotent: true, Logger: logger}
			config.Intercept = tracing.NewInterceptor(provider)
			return provision.Run(ctx, config)
		}))
	}()
	synctest.Sleep(time.Minute)
	return f
}

// edit calls write in a new span, and returns that span's context.
func (f *fixture) edit(write func(context.Context) error) trace.SpanContext {
	ctx, span := f.tracer.Start(f.t.Context(), "edit")
	defer span.End()
	require.NoError(f.t, write(ctx))
	return span.SpanContext()
}

// takeSpans waits, and returns the last span of each name since the previous call.
func (f *fixture) takeSpans(wait time.Duration) map[string]tracetest.SpanStub {
	synctest.Sleep(wait)
	defer f.exporter.Reset()
	spans := map[string]tracetest.SpanStub{}
	for _, span := range f.exporter.GetSpans() {
		spans[span.Name] = span
	}
	return spans
}

func requireLink(t *testing.T, span tracetest.SpanStub, expected trace.SpanContext) {
	t.Helper()
	require.Len(t, span.Links, 1)
	require.Equal(t, expected.WithRemote(true), span.Links[0].SpanContext)
}

func TestSpansAreLinkedToTheEditOfAnotherReplica(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var ref state.Ref
		for generation := range 2 {
			edit := f.edit(func(ctx context.Context) (err error) {
				ref, err = f.table.Put(ctx, store.Resource[spec]{Name: "shop", Spec: spec{Password: state.NewSecret(fmt.Sprint("hunter", generation))}})
				return err
			})
			spans := f.takeSpans(5 * time.Second)
			pass, ensure := spans["roles Pass"], spans["roles Ensure"]
			requireLink(t, pass, edit)
			requireLink(t, ensure, edit)
			require.False(t, pass.Parent.IsValid())
			require.Equal(t, pass.SpanContext, ensure.Parent)
			require.Equal(t, ensure.SpanContext, spans["request"].Parent)
			require.Subset(t, ensure.Attributes, []attribute.KeyValue{
				attribute.String("chandler.record.name", "shop"), attribute.Int("chandler.record.generation", generation+1),
			})
		}

		resync, found := f.takeSpans(time.Hour)["roles Pass"]
		require.True(t, found)
		require.Empty(t, resync.Links)

		removal := f.edit(func(ctx context.Context) error { return f.table.Remove(ctx, ref) })
		requireLink(t, f.takeSpans(5 * time.Second)["roles Delete"], removal)
	})
}

func TestFailureIsRecordedWithoutSecrets(t *testing.T) {
	for failure, expectedCode := range map[string]codes.Code{"error": codes.Error, "panic": codes.Error, "wait": codes.Unset} {
		t.Run(failure, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				_, err := f.table.Put(t.Context(), store.Resource[spec]{Name: "shop", Spec: spec{failure, state.NewSecret("hunter2")}})
				require.NoError(t, err)
				spans := f.takeSpans(5 * time.Second)
				for _, name := range []string{"roles Pass", "roles Ensure"} {
					span := spans[name]
					require.Equal(t, expectedCode, span.Status.Code)
					require.Empty(t, span.Links, "the edit had no span")
					text := fmt.Sprint(span.Status, span.Events, span.Attributes)
					require.Contains(t, text, "login with [redacted] ?")
					require.NotContains(t, text, "hunter2")
				}
			})
		})
	}
}
