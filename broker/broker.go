package broker

import (
	"time"

	"github.com/chandler-go/chandler/state"
)

// Settler is a broker or a storage provider that says how long its calls can take
// effect after they have timed out, or after the host has died. One that is no Settler
// is given a minute. It is found through [As].
type Settler interface {
	// SettleTime is the longest that this can take, and zero if it cannot happen.
	// It is the default for the provisioners' Settle.
	SettleTime() time.Duration
}

// Workload asks for an application's units, and for its service and operator.
type Workload struct {
	Application state.Ref
	Generation  state.Generation
	Spec        state.Spec
	Scale       int
	// Mounts lists the filesystems that are ready. A unit starts only once it
	// has one for each entry of Spec.Storage; one that runs is not stopped for
	// want of them.
	Mounts []state.Mount
	// Suspended has the ordinals whose units must stop. Each stays stopped until it
	// has left this list and has its mounts again. It is empty unless a provider's
	// storage cannot grow in use. A broker that ignores it leaves that storage as it
	// is until the scale is 0.
	Suspended []int
	// Needs has an entry for each of Spec.Needs. The broker gives units the address of
	// each need that has a port. That address must stay the same through the need's
	// rollouts and the broker's restarts. It need not wait for them, since the
	// provisioner does.
	Needs []state.Need

	// Run names the run of a job, and is zero for anything else. At scale 1 the broker
	// starts one unit, and again with backoff, until one exits with status 0. It never
	// lets two overlap, of this run or of any other.
	Run state.Generation
	// Succeeded says that this run of the job has succeeded, so no unit must start
	// even if the cloud has forgotten it.
	Succeeded bool

	// Revision numbers Spec and Needs, and is zero if the State records no revisions.
	Revision state.Generation
	// Stable is set while the rollout of Revision is incomplete. It is what the units ran
	// before, with its own secrets, files, ports and storage. A broker that uses it tries
	// Revision on one unit at a time, and starts any other unit that is missing on Stable
	// until Revision has proved itself. During a halt every unit but the failed one runs Stable.
	// A broker may ignore Stable and Halt, and then relies on what its cloud remembers.
	Stable *state.Revision
	// Halt is what the broker last reported for Revision, or zero. A broker adopts it only
	// if it has no workload of that revision, as after a restart; otherwise it knows better.
	Halt state.Halt
}

// WorkloadStatus is what a cloud has for an application.
type WorkloadStatus struct {
	// Generation is that of the Workload which the cloud has acted on, or zero if it
	// cannot yet tell. State relies on it to detach storage, so Units must list every
	// unit that runs, or that an earlier Workload may yet start.
	Generation state.Generation
	// Units includes those that are terminating, until they are gone, but not a job's
	// once it has succeeded. A unit is running only after Spec.MinReady.
	Units []state.Unit
	// Succeeded is the Run in which a job has succeeded, or zero if the cloud knows of
	// none.
	Succeeded state.Generation
	// Autoscaled is the number of units that an autoscaler in the cloud has set, if the
	// broker leaves that number to it. It then replaces Workload.Scale. Otherwise it is zero.
	Autoscaled int
	// Addresses are those of the application's service.
	Addresses []string
	// Operator is the status of the operator's unit, and zero if there is none.
	Operator state.Status
	// Problem is set, as blocked or error, if the cloud cannot make units at
	// all, as when a quota is used up, or has halted a rollout. During a removal,
	// blocked says what the removal waits for.
	Problem state.Status
	// Halt is set while the rollout of Workload.Revision is halted, for the State to keep.
	Halt state.Halt
	// Warning is something that a person should know though all is running, as
	// that a unit had to be killed. It is the message of an active application.
	Warning string
}

// StateGuard is a broker that keeps two States of one model from provisioning the same cloud.
// It is found through [As].
type StateGuard interface {
	// SetStateIdentity names the State that the broker serves, and does not block. The units and model
	// operator provisioners call it when they start and after each read, if their State has a method
	// StateIdentity() (_ state.Identity, isKnown bool), as the views of packages store and remote do.
	SetStateIdentity(state.Identity)
}

// Exposure asks for an application to be reachable.
type Exposure struct {
	Application state.Ref
	state.Exposure
}

// ExposureStatus says how an application can be reached.
type ExposureStatus struct {
	Endpoints []state.Endpoint
	// Waiting says what is still missing, such as the service or its address.
	// It is empty once the exposure is complete.
	Waiting string
	// Warning is something that a person should know, as that the exposure may
	// carry no traffic on some clouds. It is the message of an active exposure,
	// and follows that of one which waits.
	Warning string
}
