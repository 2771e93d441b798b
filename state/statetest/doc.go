// Package statetest checks a State of your own, such as one on your database, against
// what the provisioners rely on. Call the suites that you need from your own tests:
//
//	statetest.TestUnits(t, func(t *testing.T) statetest.UnitsHarness {
//		db := openEmptyDatabase(t)
//		return statetest.UnitsHarness{
//			State: db.Units(),
//			Add: func(ctx context.Context, name string) (state.Ref, error) {
//				return db.AddApplication(ctx, store.Application{Name: name})
//			},
//			SetSpec: db.SetSpec, Scale: db.Scale, Remove: db.RemoveApplication,
//		}
//	})
//
// [TestUnits], [TestStorage], [TestFirewall] and [TestModelOperator] are for the
// bundled provisioners, and [TestRecords] is for one of your own. Add [TestStacks] if
// your State is to hold specs with needs, jobs or files. No suite checks pausing, the
// growth of storage, or when a unit's storage is detached. docs/extending.md has the
// rules for a State.
//
// A suite is given a function that makes a harness: a State with no records but its
// model, and functions for the edits that the host makes. It is called for each
// subtest, and cleans up with t.Cleanup. Subtests run one at a time, in real time, so
// give a polled State a short interval. The State and the functions must be safe for
// concurrent use.
//
// Set the harness's Reopen to check staleness too. A State that loses Stale has an earlier
// process's reports taken for current ones, and one that never clears it does not converge.
//
// The suites leave a State free to:
//
//   - poll, list again, or name a record more than once for one change;
//   - take a removed record or attachment away some time after its last hold is
//     lifted, and mark storage dead some time after its last attachment goes;
//   - hide a new record, or refuse it with AlreadyExists, until its removed
//     predecessor has gone;
//   - return nil or empty maps and slices, holds, attachments and API addresses in any
//     order, and times to the second in any zone;
//   - finish a call whose context has ended, or fail it with the context's error.
package statetest
