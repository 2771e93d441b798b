package storagetest_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
)

// flaw is one way for a provider to break its contract.
type flaw string

const (
	noFlaw           flaw = "none"
	validateCreates  flaw = "Validate creates"
	keyedByName      flaw = "keyed by name"
	findNeedsInfo    flaw = "Find needs the recorded ID"
	detachWipes      flaw = "Detach wipes"
	goneTooSoon      flaw = "gone too soon"
	neverGone        flaw = "never gone"
	releaseDestroys  flaw = "Release destroys"
	stealsImports    flaw = "imports what has an owner"
	remakesLost      flaw = "makes lost storage anew"
	hidesReleased    flaw = "does not describe released storage"
	alwaysBlank      flaw = "every volume is blank"
	overlooksForeign flaw = "foreign data is blank"

	flawVariable = "STORAGETEST_FLAW"
)

// A failing suite fails its test, so each runs in a process of its own.
func TestSuiteCatchesABrokenProvider(t *testing.T) {
	if f := flaw(os.Getenv(flawVariable)); f != "" {
		runBroken(t, f)
		return
	}
	t.Parallel()
	run := func(f flaw, cases string) (string, error) {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name()+"//"+cases)
		cmd.Env = append(os.Environ(), flawVariable+"="+string(f))
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	output, err := run(noFlaw, "")
	require.NoError(t, err, "only a flaw may fail the suite: %s", output)

	for f, caughtBy := range map[flaw]string{
		validateCreates:  "ValidateMakesNothing",
		keyedByName:      "NothingIsInheritedFromAPredecessor",
		findNeedsInfo:    "FindNeedsOnlyTheUID",
		detachWipes:      "DetachKeepsTheData",
		goneTooSoon:      "DestroyNeedsNoRecordAndCanBeRepeated",
		neverGone:        "DestroyedStorageCannotBeImported",
		releaseDestroys:  "ReleasedStorageIsImportedWithItsData",
		stealsImports:    "StorageWithAnOwnerCannotBeImported",
		remakesLost:      "LostStorageIsNotMadeAnewAndCanBeRemoved",
		hidesReleased:    "DescribeGivesIDsAndOwners",
		alwaysBlank:      "OnlyANewVolumeIsBlank",
		overlooksForeign: "VolumeWithOtherDataIsForeign",
	} {
		output, err := run(f, caughtBy)
		require.Error(t, err, f)
		require.Regexp(t, `--- FAIL: \S+/`+caughtBy, output, f)
		require.NotContains(t, output, "panic:", f)
	}
}

func runBroken(t *testing.T, f flaw) {
	storagetest.TestProvider(t, func(t *testing.T) storagetest.Harness {
		fake := storagetest.NewFake()
		h := fakeHarness(t, fake)
		p := &h.Provider
		p.Filesystems = brokenSource{Source: p.Filesystems, fake: fake, flaw: f}
		p.Volumes = brokenSource{Source: p.Volumes, fake: fake, flaw: f}
		p.Mounter = brokenMounter{p.Mounter, f}
		h.Patience = 50 * time.Millisecond
		return h
	})
}

type brokenSource struct {
	storage.Source
	fake *storagetest.Fake
	flaw flaw
}

func (b brokenSource) Validate(ctx context.Context, item storage.Item) error {
	if b.flaw == validateCreates {
		_, _ = b.Create(ctx, item)
	}
	return b.Source.Validate(ctx, item)
}

func (b brokenSource) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	all, err := b.Describe(ctx)
	if err != nil {
		return state.StorageInfo{}, err
	}
	for _, other := range all {
		switch {
		case b.flaw == keyedByName && other.Owner.Name == item.Ref.Name:
			return other.Info, nil
		case b.flaw == stealsImports && other.Info.ProviderID == item.Request.Import:
			item.Orphan = other.Owner
		}
	}
	return b.Source.Create(ctx, item)
}

func (b brokenSource) Find(ctx context.Context, item storage.Item) (state.StorageInfo, bool, error) {
	if b.flaw == findNeedsInfo && item.Info.ProviderID == "" {
		return state.StorageInfo{}, false, nil
	}
	return b.Source.Find(ctx, item)
}

func (b brokenSource) Attach(ctx context.Context, a storage.Attachment) (state.AttachmentInfo, error) {
	info, err := b.Source.Attach(ctx, a)
	if b.flaw == remakesLost && errors.Is(err, errors.NotFound) {
		_, _ = b.Destroy(ctx, a.Item)
		a.Item.Info, _ = b.Create(ctx, a.Item)
		return b.Source.Attach(ctx, a)
	}
	return info, err
}

func (b brokenSource) Detach(ctx context.Context, a storage.Attachment) error {
	if b.flaw == detachWipes {
		_ = b.fake.Write(a.Info.Path, nil) // Only a filesystem that is attached has a path.
	}
	return b.Source.Detach(ctx, a)
}

func (b brokenSource) Destroy(ctx context.Context, item storage.Item) (gone bool, _ error) {
	switch b.flaw {
	case goneTooSoon:
		return true, nil
	case neverGone:
		return false, nil
	}
	return b.Source.Destroy(ctx, item)
}

func (b brokenSource) Release(ctx context.Context, item storage.Item) error {
	if b.flaw == releaseDestroys {
		_, _ = b.Destroy(ctx, item)
	}
	return b.Source.Release(ctx, item)
}

func (b brokenSource) Describe(ctx context.Context) ([]storage.Stored, error) {
	all, err := b.Source.(storage.Describer).Describe(ctx)
	return slices.DeleteFunc(all, func(s storage.Stored) bool { return b.flaw == hidesReleased && s.Owner.UID == "" }), err
}

type brokenMounter struct {
	storage.Mounter
	flaw flaw
}

func (b brokenMounter) Probe(ctx context.Context, d storage.Device) (storage.Content, error) {
	content, err := b.Mounter.Probe(ctx, d)
	if b.flaw == alwaysBlank || b.flaw == overlooksForeign && content == storage.Foreign {
		return storage.Blank, err
	}
	return content, err
}
