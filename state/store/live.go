package store

import (
	"slices"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// liveChecker decides whether an application is live after each of many changes, at a cost
// that follows the changes. It caches the records that block the application, and scans
// all of them again only once none of those does.
type liveChecker struct {
	store    *Store
	running  []Provisioner
	blockers []state.UID
}

func (c *liveChecker) isLive(app *rules.Application) bool {
	apps, tables := getApps(c.store), getTables(c.store)
	// This partial status shares the row's memory, so it allocates nothing.
	partial := ApplicationStatus{
		Pending:  app.IsPending(),
		Workload: state.Workload{Generation: app.Generation, Spec: app.Spec, Scale: app.Scale, Report: *app.LastWorkloadReport(), Run: app.Run},
		Firewall: state.Firewall{Generation: app.ExposureGeneration, Exposure: app.Exposure, Report: *app.LastFirewallReport()},
	}
	partial.Workload.Report.Stale, partial.Firewall.Report.Stale = apps.Units.IsStale(app.UID), apps.Firewall.IsStale(app.UID)
	if c.includes(Units) && !partial.isLiveFor(Units) || c.includes(Firewall) && !partial.isLiveFor(Firewall) {
		return false
	}
	isBlocker := func(uid state.UID) bool {
		if item, role := tables.Storage.Get(uid), tables.Storage.Role; item != nil {
			return c.includes(Storage) && (!partial.isStorageConverged(item) || role.IsStale(uid) ||
				slices.ContainsFunc(item.Attachments, func(a state.Attachment) bool { return role.IsStale(a.UID) }))
		}
		r := tables.Resources.Get(uid)
		return r != nil && r.Owner == app.UID && !tables.Resources.IsLive(r)
	}
	for ; len(c.blockers) > 0; c.blockers = c.blockers[1:] {
		if isBlocker(c.blockers[0]) {
			return false
		}
	}
	for _, owned := range []map[state.UID]bool{tables.Storage.ByOwner[app.UID], tables.Resources.ByOwner[app.UID]} {
		for uid := range owned {
			if isBlocker(uid) {
				c.blockers = append(c.blockers, uid)
			}
		}
	}
	return len(c.blockers) == 0 && c.store.getStatus(app).Live(c.running...)
}

func (c *liveChecker) includes(p Provisioner) bool {
	return len(c.running) == 0 || slices.Contains(c.running, p)
}
