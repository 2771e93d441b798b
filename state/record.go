package state

import (
	"encoding/json/jsontext"
	"fmt"

	"github.com/juju/errors"
)

// Record is something that a host wants, as a provisioner of package provision reads
// it. S says what is wanted, and O what was seen of it.
type Record[S, O any] struct {
	Ref  Ref
	Life Life
	// Generation grows when Spec changes.
	Generation Generation
	// Holds and Report are what provisioners have written.
	Holds  []Hold
	Spec   S
	Report Report[O]
	// Paused asks the provisioner to make no call for a living record. The watch names
	// the record when Paused ends.
	Paused bool
	// Retain asks the provisioner to leave the cloud's object when the record is removed: it
	// lifts its hold without a call of Delete. The watch names a removed record when Retain is set.
	Retain bool
	// TraceParent is the W3C traceparent of the edit that caused Generation, or that removed
	// the record. It is empty if that edit was not traced.
	TraceParent string
	// Needs has the outputs of the records that this one needs. Generation grows when one changes.
	Needs []NeedOutput
}

// NeedOutput is the encoded Observed of a record that another one needs. A driver decodes it
// with the GetNeed method of its pass.
type NeedOutput struct {
	// Kind is the need's kind of resource, or [ApplicationKind].
	Kind string
	Ref  Ref
	// JSON has the value without its secrets, and Secrets has those by JSON pointer.
	JSON    jsontext.Value
	Secrets map[string]Secret
}

// ApplicationKind is the kind of an application, where a record of any kind can be named.
const ApplicationKind = "application"

// ApplicationOutput is the output of an application that a resource needs.
type ApplicationOutput struct {
	// Addresses are those of the service in front of the units.
	Addresses []string
}

// Report is what a provisioner last saw of a [Record].
type Report[O any] struct {
	// Generation is that of the record which Status is about.
	Generation Generation
	Status     Status
	Observed   O
	// SecretEnv has variables for the units of the record's owner, if it has one. They
	// are used as a spec's own are, and a change to them replaces the units.
	SecretEnv map[string]Secret
	// Stale is as in [WorkloadReport].
	Stale bool
	// KeepObserved asks the State to ignore Observed, and to keep the stored value. A provisioner
	// sets it after a [DecodeError] for that value, and to report that the State has refused Observed.
	// A State neither stores nor returns it.
	KeepObserved bool
}

// DecodeError says that a stored value does not fit its Go type. It is NotValid.
//
// A State's Get returns it together with the record and found set to true. That record is
// complete, except that the value has only the fields that did decode. The provisioner then
// reports the error, and calls Ensure again once the spec decodes. If Observed does not decode,
// it also waits for a generation later than the report's, and then discards the stored value.
// A removed record is deleted regardless.
type DecodeError struct {
	// Spec and Observed are the causes. One of them may be nil.
	Spec, Observed error
}

// Error names the value and the cause. If neither value decodes, it names the spec.
func (e *DecodeError) Error() string {
	if e.Spec != nil {
		return fmt.Sprintf("the stored spec does not decode: %v", e.Spec)
	}
	return fmt.Sprintf("the stored Observed does not decode: %v", e.Observed)
}

// Unwrap returns errors.NotValid.
func (e *DecodeError) Unwrap() error { return errors.NotValid }
