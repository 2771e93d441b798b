// Package broker defines what provisioners ask of a cloud, and what it reports. A
// broker is the adapter for one kind of cloud: package local runs processes on this
// machine, and package kubernetes runs pods. This package has the values that they are
// given, and the rules for writing another. A broker validates what it is given before
// it acts:
//
//	want := broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: "web"}, Spec: state.Spec{Image: "web:1"}, Scale: 3}
//	fmt.Println(want.Validate())
//
// Each provisioner declares the methods that it needs, as units.Broker,
// firewall.Broker and modeloperator.Broker, and package brokertest checks an
// implementation. A broker is given specs with needs, jobs, init commands, files, a
// user and the like only if it declares each [Feature] as a [Supporter]. It may also
// be a [LogReader], to give its units' output, and a [Settler]. docs/extending.md is
// the guide.
//
// Every broker keeps these rules:
//
//   - It serves one model. It tags what it makes with [TagController], [TagModel] and
//     [TagApplication], and never changes or deletes what lacks them.
//   - An Ensure method that finds nothing to change writes nothing.
//   - A read may be out of date, provided that a watch names the key once the read has
//     caught up.
//   - A Delete method says gone only on proof, never from a cache.
//   - No error or status holds a secret.
//
// An error's kind, from github.com/juju/errors, decides what happens next:
//
//   - NotValid and NotSupported show as an error, and wait for a change or a resync. A
//     broker returns them before it writes anything. An exposure that is NotValid is
//     retried, since its service may yet gain the port.
//   - NotYetAvailable, as when an earlier application of the same name still has
//     objects, shows as waiting and is retried.
//   - AlreadyExists, for a name or a port that someone else has, and all other errors
//     show as an error and are retried, no sooner than backoff.After says.
package broker
