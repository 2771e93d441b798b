// Package brokertest has a fake cloud for testing hosts, and the contract tests for
// brokers.
//
// [Fake] is a broker in memory, for the units, firewall and model operator
// provisioners. A test can inject a [Fault] into any call, and impose a [Condition]
// until it calls the function that lifts it:
//
//	cloud := brokertest.NewFake()
//	cloud.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Mode: brokertest.FailAfter, Times: 1})
//	start := cloud.Impose("web", brokertest.SlowStart)
//
// The fake runs no program. Its units are running at once, or with storage once their
// mounts are ready, and its jobs succeed at once. It supports every [broker.Feature].
// A test can also make a unit crash or print to its log, change the cloud behind the
// provisioners' backs, and inspect what it holds. [Fake.FailSpecs] makes a spec fail, so that
// its rollout halts.
//
// # Testing a broker
//
// [TestUnits], [TestFirewall] and [TestModelOperator] check a broker against the rules
// of package broker and of the provisioners' interfaces:
//
//	brokertest.TestUnits(t, func(t *testing.T) brokertest.UnitsHarness {
//		return brokertest.UnitsHarness{
//			Broker: startBroker(t),
//			Spec:   state.Spec{Command: []string{"my-server", "$(PORT)"}, Ports: []state.Port{{Number: 8080}}},
//		}
//	})
//
// The harness's other fields are optional hooks. A case whose hook is missing is
// skipped, and go test -v names the hook. Give Reach, Writes and Exists first, since
// many cases check more with them. With no hooks nothing connects to a unit, so a
// broker that runs nothing passes. The cases for needs, jobs, init commands, files,
// users and rollouts run if the broker declares that feature, and those for logs if it
// is a [broker.LogReader].
//
// The suites allow what the rules allow: reads that lag, a Delete that takes several
// calls, and units with any ID and, without storage, no ordinal. Like a provisioner,
// they read again only when the watch names the application, so a missed event fails
// them.
package brokertest
