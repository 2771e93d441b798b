package reconcile_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContextEndsAlikeHoweverItIsFirstUsed(t *testing.T) {
	// Each function is the first use of the context, and returns a function that reads its error.
	for name, observe := range map[string]func(context.Context) func() error{
		"Err":   func(ctx context.Context) func() error { return ctx.Err },
		"Cause": func(ctx context.Context) func() error { return func() error { return context.Cause(ctx) } },
		"Done": func(ctx context.Context) func() error {
			done := ctx.Done()
			return func() error { <-done; return ctx.Err() }
		},
		"child": func(ctx context.Context) func() error {
			child, cancel := context.WithCancel(ctx)
			return func() error { defer cancel(); <-child.Done(); return context.Cause(child) }
		},
	} {
		for end, expected := range map[string]error{"timeout": context.DeadlineExceeded, "Kill": context.Canceled, "return": context.Canceled} {
			t.Run(name+" after "+end, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					getters, finish := make(chan func() error, 1), make(chan struct{})
					h := start(t, config{Timeout: time.Minute}, func(ctx context.Context, _ string) error {
						assert.NoError(t, ctx.Err())
						getters <- observe(ctx)
						<-finish
						return nil
					})
					h.Add("key")
					getError := <-getters
					switch end {
					case "timeout":
						synctest.Sleep(time.Minute)
					case "Kill":
						h.Kill()
					default:
						finish <- struct{}{}
						synctest.Sleep(time.Hour)
					}
					defer close(finish)
					require.ErrorIs(t, getError(), expected)
				})
			})
		}
	}
}
