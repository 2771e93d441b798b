// Package firewall is the provisioner that opens applications to the outside, and
// closes them. It keeps who can reach each one equal to its [state.Exposure], and
// reports the endpoints. This opens one port to one range of addresses:
//
//	provisioner, err := firewall.New(firewall.Config{State: records.Firewall(), Broker: cloud})
//	if err != nil {
//		log.Fatal(err)
//	}
//	err = records.Expose(ctx, web, state.Exposure{
//		Ports:   []state.ExposedPort{{Number: 443, Target: 8443}},
//		Sources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
//	})
//
// It needs no other provisioner: the backend can be any service that the broker knows.
// It promises:
//
//   - It acts on the first pass, on any change, and on drift. Drift is left while the
//     application is paused.
//   - Closing is retried until a delete says that the exposure is gone, and the limit
//     on retries never delays that.
//   - An exposure that is tagged as the model's and has no record is closed.
//   - An application's error, panic or hang is that application's status, and clears
//     on success. The others go on.
//   - A pass that finds nothing to do writes nothing, to the cloud or to State.
//
// # Status
//
// The status is empty while an application is closed as its record asks, and active
// while it is open as asked. It is waiting while the service or its address is
// missing, an earlier application of the name is still open, or closing is under way.
// An error has its cause in the message, such as a port that is taken.
//
// # Failing closed
//
// When a change fails, and what is open may be wider than what is now asked, the
// application is closed until the change succeeds. What was open stays open only if
// the change adds ports, widens source ranges or changes nothing, and the broker did
// not refuse it. Any other change counts as narrowing, also one to annotations or
// options. If an earlier, wider call may have landed late, each failure closes the
// application again, until a call that began after [Config.Settle] has ruled that out.
//
// This has limits:
//
//   - While a broker's call ignores its timeout, its application shows an error and is
//     not closed.
//   - Drift that widens an exposure stays for as long as the broker fails to undo it.
//   - A restarted provisioner knows what is open only from an active report. Without
//     one, its first failure closes an application whose exposure has ever changed.
package firewall
