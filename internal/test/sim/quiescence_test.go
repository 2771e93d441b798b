package sim

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// This file has what must hold once the faults have stopped.

// checkQuiescence returns a description of the end state that has no UID in it.
func (w *world) checkQuiescence() string {
	// The restart that follows must write nothing, and so must have nothing to confirm.
	w.reopens = false
	apps, err := w.store.Applications(w.ctx)
	require.NoError(w.t, err)
	for _, app := range apps {
		w.expect(!w.asked[app.Ref.UID].removed, "%s is still recorded: %s, holds %v %v", app.Ref, app.Summary, app.Workload.Holds, app.Firewall.Holds)
	}
	var end []string
	for _, name := range names {
		end = append(end, w.checkWorkload(name), w.checkExposure(name))
	}
	end = append(append(end, w.checkStorage()...), w.checkAgent(), w.checkEntries(), w.checkJob())

	for _, provisioner := range w.group.Report().Children {
		// Only the one that imports an orphan knows of that before its next search.
		w.checkIdle(provisioner, w.importer != provisioner.Name)
	}
	return strings.Join(end, "\n")
}

// isLive ignores removed resources, since the removal of a Required one stays pending while
// its owner has units. The checks of resources cover those.
func isLive(status store.ApplicationStatus, running ...store.Provisioner) bool {
	status.Resources = slices.DeleteFunc(slices.Clone(status.Resources), func(r store.ResourceStatus) bool { return r.Life != state.Alive })
	return status.Live(running...)
}

func (w *world) checkIdle(report worker.Report, mayListOrphan bool) {
	if work := report.Work; work != nil {
		w.expect(work.Synced, "a provisioner has not synced")
		for _, failure := range work.Failures {
			w.expect(failure.Key == foreign.String() || failure.Key == lost.String() && mayListOrphan, "%s is failing: %s", failure.Key, failure.Error)
		}
	}
	for _, child := range report.Children {
		w.checkIdle(child, mayListOrphan)
	}
}

func (w *world) checkWorkload(name string) string {
	want, have := w.want[name], w.cloud.Inspect(name)
	if want == nil || !w.subset.has(withUnits) {
		w.expect(have.Workload == nil, "%s has a workload that nothing wants", name)
		return ""
	}
	if have.Workload == nil {
		w.expect(false, "%s has no workload", name)
		return ""
	}
	w.expect(have.Workload.Application == want.ref && have.Workload.Scale == want.Scale && have.Workload.Spec.Equal(want.Spec),
		"%s has the workload %+v", name, have.Workload)
	status := w.application(want.ref)
	if len(want.Spec.Storage) == 0 || w.subset.has(withStorage) {
		w.expect(status.Live(store.Units), "%s is not live: %s", name, status.Workload.Report.Status)
		w.expect(len(have.Status.Units) == want.Scale, "%s has %d units", name, len(have.Status.Units))
	}
	sameUnit := func(a, b state.Unit) bool { return a.UID == b.UID && a.Status.Equal(b.Status) }
	w.expect(slices.EqualFunc(have.Status.Units, status.Workload.Report.Units, sameUnit), "%s reports other units than it has", name)
	return fmt.Sprintf("%s runs %d of %s: %s", name, len(have.Status.Units), have.Workload.Spec.Image, status.Summary)
}

func (w *world) checkExposure(name string) string {
	want, have := w.want[name], w.cloud.Inspect(name)
	if want == nil || want.Exposure == nil || !w.subset.has(withFirewall) {
		w.expect(have.Exposure == nil, "%s is exposed, and nothing wants that", name)
		if want != nil {
			status := w.application(want.ref)
			w.expect(len(status.Firewall.Holds) == 0, "%s is closed, and still held", name)
			w.expect(!w.subset.has(withFirewall) || isLive(status, store.Firewall), "%s is not reported closed", name)
		}
		return ""
	}
	w.expect(have.Exposure != nil && have.Exposure.Application == want.ref && have.Exposure.Equal(want.Exposure),
		"%s has the exposure %+v", name, have.Exposure)
	status := w.application(want.ref)
	w.expect(!w.subset.has(withUnits) || isLive(status, store.Firewall), "the exposure of %s is %s", name, status.Firewall.Report.Status)
	slices.SortFunc(have.Endpoints, func(a, b state.Endpoint) int { return int(a.Port.Number) - int(b.Port.Number) })
	w.expect(slices.Equal(have.Endpoints, status.Firewall.Report.Endpoints), "%s reports other endpoints than it has", name)
	return fmt.Sprintf("%s is open: %+v", name, have.Endpoints)
}

// checkStorage expects each item to be exactly one record's, or noted as released.
func (w *world) checkStorage() (end []string) {
	records, err := w.store.StorageRecords(w.ctx)
	require.NoError(w.t, err)
	released, err := w.store.ReleasedStorage(w.ctx)
	require.NoError(w.t, err)

	accounted := map[state.ProviderID]bool{w.foreignData: true, w.orphan: w.orphanRemains()}
	for _, r := range records {
		if w.expect(r.Life == state.Alive, "%s is still recorded: %s", r.Ref.Name, r.Status); r.Info == nil {
			continue
		}
		object, found := w.disks.Inspect(r.Info.ProviderID)
		w.expect(found && object.Owner == r.Ref && len(object.Attachments) == len(r.Attachments), "%s is %+v", r.Ref.Name, object)
		w.expect(!accounted[object.ID], "%s has storage that is not its own", r.Ref.Name)
		// An import keeps the size that it had.
		if want := w.want[r.Scope.Application.Name]; want != nil && r.Request.Import == "" && len(r.Attachments) > 0 && w.subset.has(withStorage) {
			size := want.Spec.Storage[r.Slot.Storage].Size
			w.expect(object.Size >= size && (object.Formats == 0 || object.FilesystemSize >= size), "%s is %+v, and must have %s", r.Ref.Name, object, size)
		}
		accounted[object.ID] = true
		end = append(end, fmt.Sprintf("%s is %s with %q, formatted %d times", r.Ref.Name, r.Status, object.Data, object.Formats))
	}
	for _, note := range released {
		object, _ := w.disks.Inspect(note.Info.ProviderID)
		w.expect(object.Released, "%s is noted as released, and is %+v", note.Ref.Name, object)
		accounted[object.ID] = true
		if !w.anyReleased {
			end = append(end, fmt.Sprintf("%s is released with %q", note.Ref.Name, object.Data))
		}
	}
	for _, object := range w.disks.Objects() {
		w.expect(accounted[object.ID], "storage has leaked: %+v", object)
	}
	for id, data := range w.data {
		object, _ := w.disks.Inspect(id)
		w.expect(string(object.Data) == data, "the %s is lost", data)
	}
	for name, want := range w.want {
		w.expect(!w.subset.has(withStorage) || isLive(w.application(want.ref), store.Storage), "the storage of %s is not live", name)
	}
	for name, want := range w.wantStorage {
		r, status := w.record(want.ref), state.StatusDetached
		if len(want.attachments) > 0 {
			status = state.StatusAttached
		}
		w.expect(!w.subset.has(withStorage) || r.Status.Value == status && !r.Stale && len(r.Attachments) == len(want.attachments), "%s is %+v", name, r)
		w.expect(r.Info == nil || want.Request.Import == "" || r.Info.ProviderID == want.Request.Import, "%s has not what it was to import", name)
	}
	slices.Sort(end)
	return end
}

func (w *world) checkAgent() string {
	agent, record := w.cloud.InspectAgent(), w.operator()
	if w.info == nil || !w.subset.has(withOperator) {
		w.expect(agent.Deployment == nil && agent.Stored.Data.IsZero() && len(record.Holds) == 0, "an agent is left: %+v, holds %v", agent, record.Holds)
		return ""
	}
	config, err := agentconf.Parse([]byte(agent.Read.Data.Reveal()))
	w.expect(err == nil && agent.Read.Data == agent.Stored.Data && slices.Equal(config.APIAddresses, w.info.APIAddresses) && agent.Deployment.Image == w.info.Image,
		"the agent does not run with what is wanted (%v)", err)
	w.expect(record.Passwords == 1 && config.APIPassword.IsZero(), "State accepts %d passwords", record.Passwords)
	w.expect(record.Report.Generation == record.Generation && record.Report.Status.Value == state.StatusRunning, "the agent is %s", record.Report.Status)
	w.configLost = false
	return fmt.Sprintf("the agent runs after rotation %q", config.Values["CHANDLER_ROTATION"])
}
