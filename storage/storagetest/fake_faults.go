package storagetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/fault"
	"github.com/chandler-go/chandler/state"
)

// Call names a method of a source or a mounter.
type Call string

// The calls that a [Fake] counts, and that can go wrong.
const (
	Validate Call = "Validate"
	Create   Call = "Create"
	Find     Call = "Find"
	Attach   Call = "Attach"
	Detach   Call = "Detach"
	Destroy  Call = "Destroy"
	Release  Call = "Release"
	List     Call = "List"
	Grow     Call = "Grow"

	Probe   Call = "Probe"
	Format  Call = "Format"
	Mount   Call = "Mount"
	Unmount Call = "Unmount"

	GrowFilesystem Call = "GrowFilesystem"

	CreateBatch  Call = "CreateBatch"
	AttachBatch  Call = "AttachBatch"
	DetachBatch  Call = "DetachBatch"
	DestroyBatch Call = "DestroyBatch"
	ReleaseBatch Call = "ReleaseBatch"
)

// Mode is how a call goes wrong.
type Mode int

// The ways for a call to go wrong. One that hangs or stalls goes on, and has its
// effect, when the fault is cleared.
const (
	FailBefore = Mode(fault.Before) // it fails, with no effect
	FailAfter  = Mode(fault.After)  // it has its effect, and fails
	LandLate   = Mode(fault.Late)   // it fails at once, and has its effect after Delay
	Hang       = Mode(fault.Hang)   // it blocks, and fails with no effect if its context ends
	Stall      = Mode(fault.Stall)  // it blocks, and ignores its context
	Panic      = Mode(fault.Panic)  // it panics, with no effect
)

// The ways for a batch call to have its effect, return no error, and miscount.
const (
	ShortReply Mode = iota + 100 // the first result is missing
	LongReply                    // a zero result comes before the true ones
	NilReply                     // there are no results
)

// Fault says which calls go wrong, and how.
type Fault struct {
	Call Call
	// Storage is the name of the record that is struck, such as "web/data/0".
	// Default: all. List and the batch calls are for no one record.
	Storage string
	// Mode defaults to FailBefore.
	Mode Mode
	// Err is what the call fails or panics with. Default: one that names Call.
	Err error
	// Delay is for LandLate.
	Delay time.Duration
	// Skip is how many calls pass first. Times is how many then go wrong; by
	// default all, until the fault is cleared.
	Skip, Times int
}

// Inject makes calls go wrong. Where faults overlap, one for the record goes
// before one for all, and then the oldest goes first. It panics if the fault could
// never strike.
func (f *Fake) Inject(what Fault) (clearFault func()) {
	rule := fault.Rule[Call, string]{
		Call: what.Call, Key: what.Storage, Mode: fault.Mode(what.Mode),
		Err: what.Err, Delay: what.Delay, Skip: what.Skip, Times: what.Times,
	}
	batch, reply := strings.HasSuffix(string(what.Call), "Batch"), what.Mode >= ShortReply
	single := Call(strings.TrimSuffix(string(what.Call), "Batch"))
	switch {
	case !slices.Contains([]Call{Create, Attach, Detach, Destroy, Release}, single) &&
		!slices.Contains([]Call{Validate, Find, List, Grow, Probe, Format, Mount, Unmount, GrowFilesystem}, what.Call):
		panic(fmt.Sprintf("storagetest: a fault must name a call of the provider, and %q is none", what.Call))
	case what.Storage != "" && (batch || what.Call == List):
		panic(fmt.Sprintf("storagetest: a fault in %s must not name a record", what.Call))
	case reply && !batch:
		panic(fmt.Sprintf("storagetest: a bad reply must be to a batch call, and %s is none", what.Call))
	case reply:
		rule.Mode, rule.Err = fault.Before, replyError(what.Mode)
		return f.replies.Add(rule)
	}
	return f.faults.Add(rule)
}

// RequireFaultsFire makes t fail, at its clean-up, for each fault that is injected after
// this call and never affects a call. Without it, an unused fault is no error.
func (f *Fake) RequireFaultsFire(t testing.TB) {
	f.faults.RequireFaultsFire(t)
	f.replies.RequireFaultsFire(t)
}

// Reboot makes every attachment and mount vanish. The data stays.
func (f *Fake) Reboot() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, item := range f.items {
		f.leaveAll(item)
	}
}

// Lose deletes an item's data and leaves its tags, as when a backing file goes
// missing. It fails with NotFound if there is no such item.
func (f *Fake) Lose(id state.ProviderID) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	item := f.items[id]
	if item == nil {
		return errors.NotFoundf("storage %q", id)
	}
	item.lost, item.data = true, nil
	return nil
}
