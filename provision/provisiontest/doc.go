// Package provisiontest tests a provisioner against every fault at every call, such as
// a lost reply, a write that lands late or a crash. It runs in simulated time, with no
// cluster.
//
// Wrap each call of your fake cloud in [Call], and your State in [WrapState]:
//
//	func (b buckets) Delete(ctx context.Context, p *provision.Pass[string, string]) (bool, error) {
//		uid := p.Ref.UID
//		return provisiontest.Call(ctx, b.faults, "Delete", p.Ref.Name, func() (bool, error) {
//			delete(b.regions, uid)
//			return true, nil
//		})
//	}
//
// Then give [Sweep] a function that builds a [World], which says how to start the
// workers, what the host does, and how to describe the end:
//
//	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
//		return bucketWorld(t, faults, "north", "", "south")
//	})
//
// Sweep runs that once with no fault, and again for each call and each fault, and
// expects the same end every time. Wrap the cloud's calls and not the driver's
// methods, so that a crash can fall between two calls of one method.
//
// [Random] takes the same World through many faults at once, with edits drawn from a
// seed. Wrap a cloud's reads in [Read] or [Find], so that they can lag a write. A cloud
// that is read through an informer serves them through a [Cache].
package provisiontest
