// Package storetest runs the suites of package statetest on a store of any backend.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
)

func adder(s *store.Store) func(context.Context, string) (state.Ref, error) {
	return func(ctx context.Context, name string) (state.Ref, error) {
		return s.AddApplication(ctx, store.Application{Name: name})
	}
}

func mounter(s *store.Store) func(context.Context, state.Ref, state.Mount) error {
	return func(ctx context.Context, app state.Ref, mount state.Mount) error {
		status, _, err := s.Application(ctx, app)
		if err != nil {
			return err
		}
		for _, item := range status.Storage {
			if item.Slot == (state.Slot{Storage: mount.Storage, Ordinal: mount.Ordinal}) {
				return errors.Join(
					s.Storage().RecordStorage(ctx, item.Ref, mount.Filesystem),
					s.Storage().RecordAttachment(ctx, item.Ref, item.Attachments[0].UID, mount.Attachment),
				)
			}
		}
		return errors.New("the unit has no such storage")
	}
}

// Run runs every suite. open returns an empty store, which Run closes.
func Run(t *testing.T, open func(*testing.T) (*store.Store, error)) {
	run(t, open, func(t *testing.T, s *store.Store) process {
		return process{s, GetStates(t, s), func() States {
			var backup bytes.Buffer
			require.NoError(t, s.Backup(t.Context(), &backup))
			restored, err := store.Restore(&backup, store.Config{})
			require.NoError(t, err)
			return GetStates(t, restored)
		}}
	})
}

// RunAsLeader is [Run] on the store of a term, as a shared store requires.
func RunAsLeader(t *testing.T, open func(*testing.T) (*store.Store, error)) {
	run(t, open, func(t *testing.T, s *store.Store) process {
		term, endTerm := startTerm(t, s)
		return process{term, GetStates(t, term), func() States {
			endTerm()
			return GetStates(t, Lead(t, s))
		}}
	})
}

// RunThrough is [Run] on the States that connect returns. A second call of connect with
// one store stands for a new process.
func RunThrough(t *testing.T, open func(*testing.T) (*store.Store, error), connect func(*testing.T, *store.Store) States) {
	run(t, open, func(t *testing.T, s *store.Store) process {
		return process{s, connect(t, s), func() States { return connect(t, s) }}
	})
}

// ResourceKind is the kind of [States.Resources].
const ResourceKind = "logins"

// States has the State of each provisioner.
type States struct {
	Units         units.State
	Storage       storage.State
	Firewall      firewall.State
	ModelOperator modeloperator.State
	Resources     provision.State[state.Credentials, []int]
}

// GetStates returns the store's own views.
func GetStates(t *testing.T, s *store.Store) States {
	return States{s.Units(), s.Storage(), s.Firewall(), s.ModelOperator(), openTable(t, s)}
}

func openTable(t *testing.T, s *store.Store) *store.Table[state.Credentials, []int] {
	table, err := store.Resources[state.Credentials, []int](s, ResourceKind)
	require.NoError(t, err)
	return table
}

// process has the store that takes the edits, and the States under test.
type process struct {
	*store.Store
	states States
	reopen func() States
}

// Lead returns the store of a term that lasts until the test's cleanup.
func Lead(t *testing.T, s *store.Store) *store.Store {
	t.Helper()
	term, _ := startTerm(t, s)
	return term
}

func startTerm(t *testing.T, s *store.Store) (_ *store.Store, end func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	first, done := make(chan *store.Store, 1), make(chan error, 1)
	go func() {
		defer close(first)
		done <- s.Lead(ctx, func(during context.Context, own *store.Store) error {
			select {
			case first <- own:
			default:
			}
			<-during.Done()
			return nil
		})
	}()
	end = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(end)
	own := <-first
	require.NotNil(t, own, "the store did not come to lead")
	return own, end
}

func run(t *testing.T, open func(*testing.T) (*store.Store, error), start func(*testing.T, *store.Store) process) {
	newStore := func(t *testing.T) process {
		s, err := open(t)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return start(t, s)
	}
	newUnits := func(t *testing.T) statetest.UnitsHarness {
		s := newStore(t)
		return statetest.UnitsHarness{
			State: s.states.Units, Add: adder(s.Store), SetSpec: s.SetSpec, Scale: s.Scale, Remove: s.RemoveApplication,
			Attach: mounter(s.Store),
			Reopen: func(context.Context) (units.State, error) { return s.reopen().Units, nil },
		}
	}
	t.Run("units", func(t *testing.T) { statetest.TestUnits(t, newUnits) })
	t.Run("stacks", func(t *testing.T) { statetest.TestStacks(t, newUnits) })
	t.Run("resources", func(t *testing.T) {
		statetest.TestRecords(t, func(t *testing.T) statetest.RecordsHarness[state.Credentials, []int] {
			s := newStore(t)
			table := openTable(t, s.Store)
			put := func(ctx context.Context, name string, spec state.Credentials) (state.Ref, error) {
				return table.Put(ctx, store.Resource[state.Credentials]{Name: name, Spec: spec})
			}
			return statetest.RecordsHarness[state.Credentials, []int]{
				State: s.states.Resources, Add: put, Remove: table.Remove,
				Reopen: func(context.Context) (provision.State[state.Credentials, []int], error) {
					return s.reopen().Resources, nil
				},
				Spec: func(n int) state.Credentials {
					return state.Credentials{Username: "a", Password: state.NewSecret(strconv.Itoa(n))}
				},
				Observed: func(n int) []int { return []int{n} },
				SetSpec: func(ctx context.Context, ref state.Ref, spec state.Credentials) error {
					_, err := put(ctx, ref.Name, spec)
					return err
				},
			}
		})
	})
	t.Run("storage", func(t *testing.T) {
		statetest.TestStorage(t, func(t *testing.T) statetest.StorageHarness {
			s := newStore(t)
			return statetest.StorageHarness{
				State: s.states.Storage, Detach: s.DetachStorage, Remove: s.RemoveStorage,
				Reopen: func(context.Context) (storage.State, error) { return s.reopen().Storage, nil },
				Add: func(ctx context.Context, name string, request state.StorageRequest) (state.Ref, error) {
					return s.AddStorage(ctx, store.StorageParams{Name: name, Request: request})
				},
				Attach: func(ctx context.Context, storage state.Ref, machine string) error {
					return s.AttachStorage(ctx, storage, store.AttachmentParams{Machine: machine})
				},
			}
		})
	})
	t.Run("modeloperator", func(t *testing.T) {
		statetest.TestModelOperator(t, func(t *testing.T) statetest.ModelOperatorHarness {
			s := newStore(t)
			return statetest.ModelOperatorHarness{
				Reopen: func(context.Context) (modeloperator.State, error) { return s.reopen().ModelOperator, nil },
				State:  s.states.ModelOperator, SetInfo: s.SetOperatorInfo, Rotate: s.RotateOperatorPassword, Remove: s.RemoveModel,
			}
		})
	})
	t.Run("firewall", func(t *testing.T) {
		statetest.TestFirewall(t, func(t *testing.T) statetest.FirewallHarness {
			s := newStore(t)
			return statetest.FirewallHarness{
				Reopen: func(context.Context) (firewall.State, error) { return s.reopen().Firewall, nil },
				State:  s.states.Firewall, Add: adder(s.Store), Expose: s.Expose, Unexpose: s.Unexpose, Remove: s.RemoveApplication,
			}
		})
	})
}
