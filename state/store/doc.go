// Package store is the bundled State: the records of one model, and the rules that
// they follow. It is to Chandler what the API server is to Kubernetes. A host says
// here what it wants, and reads here how far the provisioners have come.
//
//	web, err := st.AddApplication(ctx, store.Application{
//		Name:  "web",
//		Spec:  &state.Spec{Command: []string{"httpd", "-p", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
//		Scale: 1,
//	})
//
// [New] keeps the records in memory, package boltstore in a file, and package pgstore
// in a database that several replicas share. All give the same [Store], so what a host
// tests with is what it runs. The host hands its views, such as [Store.Units], to the
// provisioners.
//
// # What a host does
//
// [Store.SetApplications] declares the whole model at once, and [Store.Plan] says
// beforehand what that would do. [Store.SetSpec], [Store.Update], [Store.Scale] and
// [Store.Expose] change one application; SetSpec has the rules for needs, jobs and
// storage that grows. [Store.Pause] and [Store.Restart] are for operating one.
// [Store.Application] reads its status, and [Store.WaitLive] waits until it is as
// asked. [Resources] gives a table for records of your own kind, [Compose] expands one of those
// into others, and [Store.Write] edits records of any kinds at once. [Store.Backup] saves
// the model, and [Store.Lead] picks one of several replicas.
//
// # Rules
//
//   - Each call is atomic. A write is durable when it returns, and nobody sees it
//     before that.
//   - Concurrent writes share a commit. If that fails they all do, unless the cause is
//     that one of them has no room.
//   - A write that fails with its context's error has written nothing.
//   - A write that changes nothing stores nothing and wakes nobody.
//   - Values are copied on the way in and out. All records are held in memory.
//   - Bad input is NotValid, a missing record NotFound, and a change to a record that
//     is being removed [state.ErrNotAlive]. A Ref with only a name is bad input:
//     [Store.FindApplication] gives the whole.
//   - A Store is safe for concurrent use. Only a shared one starts a goroutine.
//
// # After a restart
//
// Reports are stored, but the units may have died with the last process. So each
// report and attachment that is loaded is stale until its provisioner has confirmed
// it. Until then the summary is waiting, the waits do not count it, and no unit is
// given the attachment's path. A report is also stale, and the summary an error, while
// a newer one cannot be saved.
package store
