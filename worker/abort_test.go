package worker_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

func TestAbortDoesNotWaitForADependant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := worker.NewSupervisor(worker.SupervisorConfig{})
		require.NoError(t, err)
		cloudStopped := make(chan struct{})
		require.NoError(t, s.Add(worker.Child{Name: "cloud", Restart: worker.RestartAlways, Start: func(context.Context) (worker.Worker, error) {
			return worker.Go(func(ctx context.Context) error {
				<-ctx.Done()
				close(cloudStopped)
				return ctx.Err()
			}), nil
		}}))
		require.NoError(t, s.Add(worker.Child{Name: "units", Needs: []string{"cloud"}, Run: func(ctx context.Context) error {
			<-cloudStopped
			return ctx.Err()
		}}))
		synctest.Wait()
		s.Abort()
		assert.NoError(t, s.Wait())
	})
}
