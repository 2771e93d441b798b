// Package units is the provisioner that runs applications. It keeps each one's
// workload in the cloud equal to its spec and scale, and reports its units, its
// service and its operator. A unit is one running copy of an application, such as a
// pod or a process. Give the provisioner the records, and a broker for the cloud:
//
//	provisioner, err := units.New(units.Config{State: records.Units(), Broker: brokertest.NewFake()})
//	if err != nil {
//		log.Fatal(err)
//	}
//
//	web, err := records.AddApplication(ctx, store.Application{Name: "web", Spec: &state.Spec{Image: "web:1"}, Scale: 2})
//	if err != nil {
//		log.Fatal(err)
//	}
//	if err := records.WaitLive(ctx, web, store.Units); err != nil {
//		log.Fatal(err)
//	}
//
// It promises:
//
//   - It puts a hold, which is a finalizer, on an application before it first touches
//     the cloud for it, and lifts the hold once the workload is proved gone.
//   - A workload that someone edits or deletes is put back, unless the application is
//     paused.
//   - An application's error, panic or hang is that application's status, and clears
//     on success. The others go on, and its own units are still reported while a
//     change to them fails.
//   - A pass that finds nothing to do writes nothing, to the cloud or to State.
//   - An application's first unit starts after the applications that it needs, and its
//     last stops before them. A need that fails later stops nothing.
//   - A job runs until it has succeeded once for its spec.
//   - It keeps no copy of any application or unit.
//
// # Status
//
// An application is active when all wanted units run the current spec. The message is
// then the broker's warning, if it has one. A job is active once it has succeeded. An
// application is waiting while it has no spec, waits for a need, has units on their
// way, waits for an earlier application of its name to go, or is being removed. It is
// blocked or in error if its worst unit is, or if the cloud cannot make units. Package
// broker says how a failed call shows, and when it is retried.
//
// An application with 250 or more units and filesystems is looked at less often, so
// that its cost stays in proportion. Each pass is followed by a rest of 20µs for each
// of them, and of at most a second. During a rollout each unit counts as eleven.
//
// # Storage
//
// A unit starts once package storage has attached all its filesystems. It is stopped
// for a while if one of them cannot grow in use: see [state.Workload.Suspended].
//
// State detaches storage once [state.WorkloadReport.Applied] is the record's
// generation and no listed unit uses it. So after a call of unknown outcome, and after
// a restart, Applied is not raised until [Config.Settle] has passed and the workload
// has been ensured again. State detaches at once while no units provisioner holds the
// application, so the provisioner reads the mounts again after its first hold.
package units
