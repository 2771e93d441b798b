package loop_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker/backoff"
)

// growVariable makes the test binary a host of one application, which runs until it is killed.
const growVariable = "CHANDLER_TEST_GROW"

type growJob struct {
	Config    loop.Config
	StateFile string
	Scale     int
	Size      state.Size
	// KillAt is the step at which the host kills itself, if any. The start and the end of
	// each call to the provider are steps.
	KillAt int32
}

// growReport is what the host prints, on a line, whenever it changes.
type growReport struct {
	// Done says that the storage is as the job asks.
	Done    bool
	Message string
	ID      state.ProviderID
	Path    string
}

func runGrowJob(text string) error {
	var job growJob
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		return err
	}
	// The deadline ends the status poll of a host whose test has died without killing it.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	st, err := boltstore.Open(job.StateFile, store.Config{Model: job.Config.Model})
	if err != nil {
		return err
	}
	provider, err := loop.New(job.Config)
	if err != nil {
		return err
	}
	spec := &state.Spec{Image: "db:1", Storage: map[string]state.StorageSpec{"data": {Provider: loop.Name, Size: job.Size}}}
	if err := st.SetApplications(ctx, []store.Application{{Name: "db", Spec: spec, Scale: job.Scale}}); err != nil {
		return err
	}
	steps := &stepper{killAt: job.KillAt}
	provider.Volumes, provider.Mounter = steppedSource{provider.Volumes, steps}, steppedMounter{provider.Mounter, steps}
	retry, quiet := backoff.Policy{Min: 10 * time.Millisecond, Max: 50 * time.Millisecond}, slog.New(slog.DiscardHandler)
	_, storageErr := storage.New(storage.Config{State: st.Storage(), Providers: storage.Registry{loop.Name: provider}, Backoff: retry, Logger: quiet})
	_, unitsErr := units.New(units.Config{State: st.Units(), Broker: brokertest.NewFake(), Backoff: retry, Logger: quiet})
	if err := cmp.Or(storageErr, unitsErr); err != nil {
		return err
	}
	for last := (growReport{}); ; time.Sleep(5 * time.Millisecond) {
		apps, err := st.Applications(ctx)
		if err != nil {
			return err
		}
		if report := job.report(apps[0]); report != last {
			if last, err = report, json.NewEncoder(os.Stdout).Encode(report); err != nil {
				return err
			}
		}
	}
}

func (job growJob) report(app store.ApplicationStatus) growReport {
	report := growReport{Message: app.Summary.String()}
	if len(app.Storage) == 0 || app.Storage[0].Info == nil {
		return report
	}
	item := app.Storage[0]
	report.ID, report.Message = item.Info.ProviderID, fmt.Sprint(app.Summary, "; ", item.Status)
	report.Done = app.Live() && item.Info.Size == job.Size && item.GrowTo == 0 && len(item.Attachments) == job.Scale
	if report.Done && job.Scale > 0 {
		report.Path = item.Attachments[0].Info.Path
	}
	return report
}

type stepper struct {
	killAt int32
	taken  atomic.Int32
}

func (s *stepper) step() {
	if s.taken.Add(1) == s.killAt {
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		select {}
	}
}

// call takes a step, and returns the one to take afterwards.
func (s *stepper) call() func() {
	s.step()
	return s.step
}

type steppedSource struct {
	storage.Source
	*stepper
}

func (steppedSource) SettleTime() time.Duration { return 0 }

func (s steppedSource) Grow(ctx context.Context, g storage.Growth) (state.Size, error) {
	defer s.call()()
	return s.Source.(storage.Grower).Grow(ctx, g)
}

func (s steppedSource) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	defer s.call()()
	return s.Source.Attach(ctx, a)
}

func (s steppedSource) Detach(ctx context.Context, a storage.Attachment) error {
	defer s.call()()
	return s.Source.Detach(ctx, a)
}

type steppedMounter struct {
	storage.Mounter
	*stepper
}

func (m steppedMounter) GrowFilesystem(ctx context.Context, d storage.Device) error {
	defer m.call()()
	return m.Mounter.(storage.FilesystemGrower).GrowFilesystem(ctx, d)
}

func (m steppedMounter) Mount(ctx context.Context, d storage.Device) (state.AttachmentInfo, error) {
	defer m.call()()
	return m.Mounter.Mount(ctx, d)
}

func (m steppedMounter) Unmount(ctx context.Context, a storage.Attachment) error {
	defer m.call()()
	return m.Mounter.Unmount(ctx, a)
}
