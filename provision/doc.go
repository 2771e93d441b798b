// Package provision is for writing a provisioner: a controller that keeps things in a
// cloud, such as DNS names, true to their records through crashes and outages. You
// write a [Driver] that makes one thing and deletes it:
//
//	func (d dns) Ensure(ctx context.Context, p *provision.Pass[Name, Address]) (err error) {
//		p.Observed, err = d.zone.Upsert(ctx, p.Ref.UID, p.Spec)
//		return err
//	}
//
//	func (d dns) Delete(ctx context.Context, p *provision.Pass[Name, Address]) (gone bool, _ error) {
//		return d.zone.Delete(ctx, p.Ref.UID)
//	}
//
// and run it on a [State], such as a table of the bundled store:
//
//	names, err := store.Resources[Name, Address](st, "dns")
//	if err != nil {
//		return err
//	}
//	return provision.Run(ctx, provision.Config[Name, Address]{Name: "dns", State: names, Driver: driver})
//
// The provisioner does the rest. Each look at a record is a [Pass], with these steps:
//
//   - For a living record: read, filter, plan, hold, read again, ensure, report.
//   - For a removed one: delete, settle, delete again, report, lift the hold.
//
// A hold is a finalizer. It goes on the record before the first write to the cloud,
// and keeps the record until clean-up is proved, so a crash leaks nothing.
//
// Settling is the wait for calls still in flight. A call that failed, or that an
// earlier process was making, may yet take effect, so only a delete that begins
// Config.Settle after it proves that the thing has gone. A cloud may also show a new
// thing late, so a create is not repeated within that time: see [Pass.Create] and
// Config.Idempotent.
//
// A record's error, panic or hang is that record's status, and is retried with
// backoff. A pass that finds nothing new writes nothing to State. Packages units,
// storage, firewall and modeloperator are drivers, and package provisiontest puts
// yours through every fault. docs/provisioners.md is the guide.
package provision
