package modelsync

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// retryPolicy spaces the attempts after the store has failed.
var retryPolicy = backoff.Policy{Min: pollInterval, Max: time.Second}

// Syncer keeps a store's applications equal to the last valid model of a [Source].
// Its methods are safe for concurrent use.
type Syncer struct {
	config Config
	source *Source
	// path is the source's absolute path, and is empty unless the source is a file.
	path string

	// isOwnFile is false while the source may be the file of another unnamed model.
	isOwnFile atomic.Bool
	report    atomic.Pointer[report]
	// term is nil unless this replica leads. termStarted wakes Run.
	term            atomic.Pointer[term]
	termStarted     chan struct{}
	confirmRequests chan confirmRequest

	// The remaining fields belong to Run.

	// edit is nil until the source is first stable.
	edit      *edit
	lastWrite *jsonFile[writeRecord]
	// Exactly one of origin and replica is set: replica if the store is shared.
	origin  *jsonFile[originRecord]
	replica *jsonFile[replicaRecord]
}

// edit is a stable snapshot of the source, and what has been decided about it.
type edit struct {
	*snapshot
	digest digest
	model  modelfile.Model
	// refusal is an error that a retry cannot resolve.
	refusal   error
	isApplied bool

	isInPlace   bool
	isConfirmed bool
	// confirmation caches the result of checkTruncation, for checkedTerm on a shared store.
	confirmation *ConfirmationError
	checkedTerm  *term
}

// New returns a Syncer, which does nothing until [Syncer.Run].
func New(config Config) (*Syncer, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	s := &Syncer{config: config, source: config.Source, termStarted: make(chan struct{}, 1), confirmRequests: make(chan confirmRequest)}
	s.report.Store(new(report))
	var err error
	if s.source.isFile() {
		if s.path, err = filepath.Abs(s.source.name); err != nil {
			return nil, err
		}
	}
	s.lastWrite, _ = openJSONFile[writeRecord](config.Dir, writeFileName) // Without it, an edit counts as written in place.
	if config.Store.IsShared() {
		if s.replica, err = openJSONFile[replicaRecord](config.Dir, replicaFileName); err != nil {
			return nil, err
		}
		s.replica.value.Model = config.Store.Model()
		s.isOwnFile.Store(true) // A replica applies no file that it sees for the first time.
	} else {
		s.origin = openOriginFile(config.Dir)
		s.origin.value.Model = config.Store.Model().UUID
		s.isOwnFile.Store(s.path == "" || s.path == s.origin.value.File || isSameFile(s.path, s.origin.value.File))
	}
	s.saveFiles()
	return s, nil
}

// Run follows the source until ctx ends, and returns ctx's error. It may be called again
// after it has returned. It calls [worker.Ready] after its first attempt to apply the
// source. A writer may never finish, so finding one counts as an attempt.
func (s *Syncer) Run(ctx context.Context) error {
	s.poll()
	for failureCount := 0; ; {
		leadTerm := s.term.Load()
		if failureCount++; s.reconcile(ctx, leadTerm) == nil {
			failureCount = 0
		}
		if s.edit != nil || s.source.writerErr != nil {
			worker.Ready(ctx)
			if leadTerm != nil {
				leadTerm.signalReady()
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case request := <-s.confirmRequests:
			request.result <- s.handleConfirm(ctx, request.id)
		case <-s.termStarted:
		case <-time.After(max(pollInterval, retryPolicy.Delay(failureCount))):
			s.poll()
		}
	}
}

// poll polls the source, and replaces s.edit if the source has a new stable snapshot.
func (s *Syncer) poll() {
	s.source.poll()
	stable := s.source.stable
	if stable == nil || s.edit != nil && s.edit.snapshot == stable {
		return
	}
	if s.source.isFile() && stable.err == nil {
		s.lastWrite.value = classifyWrite(s.lastWrite.value, s.path, *stable)
		s.lastWrite.save()
	}
	if s.edit != nil && s.edit.isApplied && s.edit.hasSameContent(*stable) && s.report.Load().err == nil {
		s.edit.snapshot = stable // Only the file's identity has changed.
		return
	}
	model, err := s.source.parse(*stable)
	if err == nil {
		err = s.checkModelName(s.source.name, model)
	}
	s.edit = &edit{
		snapshot: stable, digest: computeDigest(stable.content), model: model, refusal: err,
		isInPlace: s.source.isFile() && s.lastWrite.value.InPlace,
	}
}

// reconcile applies s.edit if it is due, and publishes the status. It returns an error
// only if the store failed, so that the call should be repeated.
func (s *Syncer) reconcile(ctx context.Context, leadTerm *term) error {
	defer s.saveFiles()
	if s.replica != nil {
		return s.reconcileReplica(ctx, leadTerm)
	}
	switch e := s.edit; {
	case s.source.writerErr != nil:
		s.publish(report{err: s.source.writerErr})
	case e == nil, e.isApplied:
	case e.refusal != nil:
		s.publish(report{resolved: e.snapshot, err: e.refusal})
	default:
		return s.finishAttempt(ctx, s.applyUnshared(ctx, e))
	}
	return nil
}

func (s *Syncer) applyUnshared(ctx context.Context, e *edit) error {
	if err := s.checkUnnamedModel(ctx, e.model); err != nil {
		return err
	}
	if err := s.checkTruncation(ctx, e); err != nil {
		return err
	}
	if err := s.config.Store.SetApplications(ctx, e.model.Applications); err != nil {
		return err
	}
	s.isOwnFile.Store(true)
	if s.source.isFile() {
		s.origin.value.File, s.origin.value.Digest = s.path, e.digest
		s.origin.save()
	}
	return nil
}

// finishAttempt records and publishes the result of an attempt to apply s.edit. It returns
// an error only if the attempt should be repeated.
func (s *Syncer) finishAttempt(ctx context.Context, err error) error {
	switch e := s.edit; {
	case err == nil:
		e.isApplied = true
		s.notify(nil)
		s.publish(report{resolved: e.snapshot})
	case ctx.Err() != nil, errors.Is(err, store.ErrNotLeader):
		return err
	case errors.HasType[*ConfirmationError](err):
		s.publish(report{err: err})
	case isRefusal(err):
		e.refusal = fmt.Errorf("%s: %w", s.source.name, err)
		s.publish(report{resolved: e.snapshot, err: e.refusal})
	default:
		err = fmt.Errorf("%s: cannot be saved, and will be tried again: %w", s.source.name, err)
		s.publish(report{err: err})
		return err
	}
	return nil
}

func isRefusal(err error) bool {
	return errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported)
}

func (s *Syncer) saveFiles() {
	s.lastWrite.save()
	if s.replica != nil {
		s.replica.save()
	} else {
		s.origin.save()
	}
}

// Plan returns what the store would do if the source had this content, and changes
// nothing. Errors refer to the content as name.
func (s *Syncer) Plan(ctx context.Context, name string, content []byte) (store.Plan, error) {
	model, err := s.source.parseContent(name, content)
	if err != nil {
		return nil, err
	}
	if err := s.checkModelName(name, model); err != nil {
		return nil, err
	}
	if err := s.checkUnnamedModel(ctx, model); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	plan, err := s.config.Store.Plan(ctx, model.Applications)
	return plan, errors.Annotate(err, name)
}
