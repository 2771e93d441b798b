package sim

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// This file has what must hold at every step. Its callers are in a step.

var names = []string{"web", "db", "cache"}

// oracle has the checks that depend on the kind of edits that a test makes, and receives the
// events that they need. Every method but checkNeedsMet is called in a step.
type oracle interface {
	checkModel()
	checkNeedsMet(request broker.Workload)
	checkUnneeded(app state.Ref)
	checkDestroyAskedFor(item storage.Item)
	// observeEnsure follows an EnsureWorkload, which is late if its caller had already returned.
	observeEnsure(request broker.Workload, late bool)
	observeCloud(name string)
	observeReport(app state.Ref, report state.WorkloadReport)
	observeReboot()
}

func (*world) observeEnsure(broker.Workload, bool)           {}
func (*world) observeCloud(string)                           {}
func (*world) observeReport(state.Ref, state.WorkloadReport) {}
func (*world) observeReboot()                                {}

func (w *world) checkStep() {
	harms := w.disks.Harms()
	w.expect(len(harms) == 0, "storage was formatted twice, or taken apart while attached: %+v", harms)
	w.oracle.checkModel()
}

func (w *world) checkModel() {
	for _, name := range names {
		w.checkReach(name)
	}
	w.checkForeignObjects()
	w.checkPassword()
	w.checkEntriesOwned()
	if w.reopens {
		w.checkLiveStorageIsAttached()
	}
}

// checkReach fails if anyone can reach an application in a way that it never asked for.
func (w *world) checkReach(name string) {
	objects := w.cloud.Inspect(name)
	if objects.Workload == nil {
		return
	}
	for _, endpoint := range objects.Endpoints {
		for _, client := range clients {
			allows := func(e state.Exposure) bool {
				return e.Ports[0].Number == endpoint.Port.Number &&
					(len(e.Sources) == 0 || slices.ContainsFunc(e.Sources, func(source netip.Prefix) bool { return source.Contains(client) }))
			}
			w.expect(!w.cloud.Reachable(client, endpoint) || slices.ContainsFunc(w.asked[objects.Workload.Application.UID].exposures, allows),
				"%s reaches %s at %s, which it never asked for", client, name, endpoint)
		}
	}
}

func (w *world) checkForeignObjects() {
	theirs := w.cloud.Inspect(foreign.Name).Workload
	w.expect(theirs != nil && theirs.Application == foreign && theirs.Generation == 1, "the foreign workload was touched")
	object, _ := w.disks.Inspect(w.foreignData)
	w.expect(object.Owner == foreign && len(object.Attachments) == 0, "the foreign storage was touched")
}

// checkLiveStorageIsAttached fails if an earlier run's report passes for this one's.
func (w *world) checkLiveStorageIsAttached() {
	for name, want := range w.want {
		if status := w.application(want.ref); status.Live(store.Storage) {
			for _, r := range status.Storage {
				for _, a := range r.Attachments {
					if a.Life == state.Alive && r.Life == state.Alive {
						object, _ := w.disks.Inspect(r.Info.ProviderID)
						w.expect(object.Attachments[a.UID].Path != "", "the storage of %s is live, and %s is not mounted", name, r.Ref.Name)
					}
				}
			}
		}
	}
}

func (w *world) checkPassword() {
	agent := w.cloud.InspectAgent()
	if agent.Read.Data.IsZero() {
		return
	}
	if agent.Read != w.parsed {
		config, _ := agentconf.Parse([]byte(agent.Read.Data.Reveal())) // A damaged one has no password.
		w.parsed, w.password = agent.Read, config.Password()
	}
	if accepted, _ := w.store.ModelOperator().CheckPassword(context.Background(), w.password); accepted {
		w.acceptedStart = agent.Starts
		return
	}
	w.expect(w.configLost && w.acceptedStart != agent.Starts, "the running agent's password is refused")
}

// checkHeld is called before something is made in the cloud.
func (w *world) checkHeld(what string, ref state.Ref, holds []state.Hold) {
	w.expect(len(holds) > 0, "the %s of %q is made with no hold", what, ref.Name)
}

func (w *world) checkAttachmentHeld(a storage.Attachment) {
	var holds []state.Hold
	for _, recorded := range w.record(a.Item.Ref).Attachments {
		if recorded.UID == a.UID {
			holds = recorded.Holds
		}
	}
	w.checkHeld("attachment", a.Item.Ref, holds)
}

func (w *world) checkRemoved(what string, app state.Ref) {
	w.expect(w.asked[app.UID] != nil && w.asked[app.UID].removed, "the %s of %s is deleted, and it was not removed", what, app)
}

// checkUnused is called before a detach.
func (w *world) checkUnused(a storage.Attachment) {
	object, _ := w.disks.Inspect(a.Item.Info.ProviderID)
	if _, attached := object.Attachments[a.UID]; !attached {
		return
	}
	if s := w.askedStorage[a.Item.Ref.UID]; s != nil {
		w.expect(s.attachments[a.Host.Machine] != a.UID, "%s is detached from machine %s, which wants it", a.Item.Ref.Name, a.Host.Machine)
	}
	for _, unit := range w.cloud.Inspect(a.Item.Scope.Application.Name).Status.Units {
		for _, f := range unit.Filesystems {
			w.expect(f.ProviderID != a.Item.Info.ProviderID, "%s is detached under %s", a.Item.Ref.Name, unit.ID)
		}
	}
}

// checkDestroyAskedFor is called before a destroy.
func (w *world) checkDestroyAskedFor(item storage.Item) {
	a, s := w.asked[item.Scope.Application.UID], w.askedStorage[item.Ref.UID]
	w.expect(a != nil && a.destroyed[item.Slot.Storage] || s != nil && s.destroyed, "%s is destroyed, and the host did not ask for that", item.Ref.Name)
	w.forgetData(item)
}

// forgetData records that item is being destroyed, and returns the ID of its data, if it had any.
func (w *world) forgetData(item storage.Item) (_ state.ProviderID, hadData bool) {
	// An import may have been made and not recorded.
	object, _ := w.disks.Inspect(cmp.Or(item.Info.ProviderID, item.Request.Import))
	if hadData = object.Owner == item.Ref && w.data[object.ID] != ""; hadData {
		delete(w.data, object.ID)
	}
	return object.ID, hadData
}

// checkData is called after an attach. It writes to a new filesystem as a unit
// would, and expects to find that again in the same slot.
func (w *world) checkData(item storage.Item, at state.AttachmentInfo, err error) {
	if err != nil || at.Path == "" {
		return
	}
	id, place := item.Info.ProviderID, slot{cmp.Or(item.Scope.Application.UID, item.Ref.UID), item.Slot}
	mayEnd := false
	if a := w.asked[place.owner]; a != nil {
		_, mayEnd = a.destroyed[place.Storage]
	}
	w.expect(w.slots[place] == "" || w.slots[place] == id || mayEnd, "%s has another filesystem than it had", item.Ref.Name)
	w.slots[place] = id

	data, err := w.disks.Read(at.Path)
	w.expect(err == nil && string(data) == w.data[id], "%s holds %q, not %q (%v)", item.Ref.Name, data, w.data[id], err)
	if w.data[id] == "" {
		w.data[id] = "data of " + item.Ref.Name
		w.expect(w.disks.Write(at.Path, []byte(w.data[id])) == nil, "%s cannot be written", item.Ref.Name)
	}
}
