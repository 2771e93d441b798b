package store

import (
	"context"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/storehooks"
	"github.com/chandler-go/chandler/state"
)

// ErrDropped is the kind of error for a call to a shared store whose model is no longer in the
// database, as after another replica's DropModel. Such an error is also NotValid.
const ErrDropped = errors.ConstError("the database no longer holds model")

// Models is a set of models: a *pgstore.Database, or a *boltstore.Directory. A process has
// a model in memory only while it leads that model or has it open. See docs/controller.md.
type Models interface {
	// Open returns the store of the model that config names, and creates the model if there
	// is none, unless config.MustExist is set. Fields of config that are zero take the set's
	// defaults. Close each store that Open returns.
	//
	// All the stores of one model share one copy in memory, so Open is cheap if the model is
	// led or open already. That copy keeps the settings with which it was first opened. It is
	// freed, and its watches and waits end, when the last store is closed.
	Open(ctx context.Context, config Config) (*Store, error)

	// ListModels returns every model that has not been dropped, sorted by name. A model whose
	// identity cannot be read has only its Name.
	ListModels(ctx context.Context) ([]state.Model, error)

	// DropModel deletes what remains of a model once [Store.RemoveModel] has finished, so that
	// its name can be used again. Its stores that are still open fail from then on. The error
	// is NotFound if there is no such model, and NotValid if its removal is not complete.
	DropModel(ctx context.Context, name string) error

	// DropDamagedModel deletes a model that cannot be opened because its stored data is corrupt,
	// so that a backup can be restored under its name. It removes nothing from the cloud. It deletes
	// nothing, and returns NotValid, for a model that opens. If a model does not open for another
	// reason, such as a missing key or a newer format, it returns that error.
	DropDamagedModel(ctx context.Context, name string) error

	// LeadModels calls [Store.Lead] with lead for each model in this process's share, as models
	// and replicas come and go. If a model cannot be opened, or lead returns or panics before
	// its context ends, that is logged and retried with backoff, and no other model is affected.
	//
	// It returns nil once ctx has ended and every call of lead has returned, and [ErrClosed]
	// after Close. Only one call may run at a time.
	LeadModels(ctx context.Context, lead func(context.Context, *Store) error) error

	// Close closes every store, and waits for the writes in progress. It is safe to repeat.
	Close() error
}

func init() {
	storehooks.Register(storehooks.Hooks[Store, Config]{
		OpenBackend: openBackend, OpenShared: openShared, ReadBackup: readBackup,
		NewHandle: newHandle, OpenForMember: openForMember, CheckModel: Config.checkModel,
	})
}

func newHandle(s *Store, release func() error) *Store {
	return &Store{core: s.core, session: s.session, release: sync.OnceValue(release)}
}

// ModelRemoval reports whether [Store.RemoveModel] has finished. If not, status says what remains.
func (s *Store) ModelRemoval(ctx context.Context) (status state.Status, isRemoved bool, err error) {
	err = s.session.Read(ctx, func() { status, isRemoved = s.getModelRemoval() })
	return status, isRemoved, err
}
