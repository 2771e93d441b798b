package broker

import "github.com/chandler-go/chandler/internal/unwrap"

// As finds the optional interface T of a value that may be a wrapper. It returns value if
// that is a T, and otherwise continues with the result of value's Unwrap method, as
// [net/http.ResponseController] does. The provisioners and the contract suites look up
// the optional interfaces of brokers, storage sources, mounters, drivers and States in
// this way. So a wrapper keeps them all, also those of later versions, with one method:
//
//	func (b auditedBroker) Unwrap() units.Broker { return b.Broker }
//
// Unwrap has no parameters, and one result of any type. The chain ends at a value that is
// nil or has no Unwrap. It must not change while the value is in use, and a provisioner
// refuses one that has a cycle.
//
// The calls of an interface that is found behind a wrapper do not pass through that
// wrapper. To intercept them, implement the interface: the outermost one is used. The
// storage interfaces that replace other methods are exceptions; see storage.Source.
func As[T any](value any) (_ T, found bool) { return unwrap.As[T](value) }
