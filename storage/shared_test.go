package storage_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	st "github.com/chandler-go/chandler/storage/storagetest"
)

// These are about storage that two attachments, or two records, have a claim on.

type deadMachine struct{ storage.Source }

func (d deadMachine) Detach(ctx context.Context, a storage.Attachment) error {
	if a.Host.Machine == "0" {
		return errBusy
	}
	return d.Source.Detach(ctx, a)
}

func TestFailingDetachKeepsNoOtherMachineWaiting(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = time.Minute
		r.wrap(func(s storage.Source) storage.Source { return deadMachine{s} })
		r.start()
		ref := r.add("shared", filesystem)
		r.attach(ref, "0", "a")
		r.attach(ref, "1", "b")
		r.detach(ref, "0")
		r.detach(ref, "1")
		r.Pass(2 * time.Minute)
		require.Len(t, r.item(ref).Attachments, 1)
		require.Equal(t, "0", r.item(ref).Attachments[0].Host.Machine)
	})
}

func TestAttachmentIsMadeAgainAfterAnotherIsDetached(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		ref := r.add("shared", filesystem)
		r.attach(ref, "0", "a")
		r.attach(ref, "1", "b")
		r.write(ref, "precious")
		r.fake.Reboot() // A detach from a path that both have does as much.
		r.detach(ref, "0")
		r.settled(ref, state.StatusAttached)
		r.holds(ref, "precious")
	})
}

func TestImportThatOvertakesItsReleaseLeavesNoNote(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		old := r.addAttached("old", backed)
		request := backed
		request.Import = r.item(old).Info.ProviderID
		repair := r.fake.Inject(st.Fault{Call: st.Release, Mode: st.FailAfter})
		successor := r.add("successor", request) // An import that has not started would wait for the release.
		r.remove(old, state.Keep)
		r.Pass(pt.Retry)
		require.NotNil(t, r.item(successor).Info)

		repair()
		r.Pass(pt.Retry)
		r.gone(old)
		require.Empty(t, r.released())
		require.True(t, r.item(successor).Info.Formatted, "it could be formatted a second time")

		r.remove(successor, state.Keep)
		require.Len(t, r.released(), 1)
	})
}

func TestImportThatLandsJustBeforeItsDestructionLeavesNoNote(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = 30 * time.Second
		r.start()
		old := r.addAttached("old", filesystem)
		request := filesystem
		request.Import = r.item(old).Info.ProviderID
		r.remove(old, state.Keep)
		r.fake.Inject(st.Fault{Call: st.Create, Mode: st.LandLate, Delay: 10 * time.Second})
		successor := r.add("successor", request)
		r.remove(successor, state.Destroy)
		r.Pass(10 * time.Second)
		require.Zero(t, r.fake.Calls(st.Destroy), "the import could land between Find and Destroy")
		r.Pass(r.config.Settle)
		r.gone(successor)
		require.Empty(t, r.fake.Objects())
		require.Empty(t, r.released())
	})
}

func TestOrphanThatWasImportedUnrecordedIsNoLongerListed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		info, err := r.fake.Provider().Filesystems.Create(t.Context(), storage.Item{Ref: state.Ref{UID: "lost", Name: "lost"}, Request: filesystem})
		require.NoError(t, err)
		request := filesystem
		request.Import = info.ProviderID
		r.start()
		require.Len(t, r.failing(), 1)
		// The first call only learns of the owner.
		r.fake.Inject(st.Fault{Call: st.Create, Mode: st.FailAfter, Skip: 1})
		successor := r.add("successor", request)
		r.remove(successor, state.Destroy)
		r.gone(successor)
		require.Empty(t, r.failing())
		require.Empty(t, r.running.Inventory().Orphans)
	})
}

func TestImportThatIsDestroyedUnrecordedLeavesNoNote(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		old := r.addAttached("old", filesystem)
		request := filesystem
		request.Import = r.item(old).Info.ProviderID
		r.remove(old, state.Keep)
		r.fake.Inject(st.Fault{Call: st.Create, Mode: st.FailAfter})
		successor := r.add("successor", request)
		r.remove(successor, state.Destroy)
		r.gone(successor)
		require.Empty(t, r.fake.Objects())
		require.Empty(t, r.released())
	})
}
