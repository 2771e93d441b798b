package state

import (
	"cmp"
	"time"
)

// Workload is an application as the units provisioner reads it.
type Workload struct {
	Life Life
	// Generation grows when Spec or Scale changes, also if only in a secret. A State
	// may raise it for other reasons, as the bundled one does for a restart.
	Generation Generation
	// Spec is nil until the host gives one.
	Spec  *Spec
	Scale int
	// Mounts lists the filesystems that are ready for the wanted units, in
	// order of ordinal and then of storage name. A provisioner is given no stale one.
	Mounts []Mount
	// Holds and Report are what units provisioners have written.
	Holds  []Hold
	Report WorkloadReport

	// Needs has an entry for each of Spec.Needs, in order. If a State leaves it empty,
	// the provisioner refuses a spec that has needs. Generation grows when the port of
	// a need changes.
	Needs []Need
	// StartAfter names what the first unit still waits for, such as needs that are not
	// ready. StopAfter names the applications that must stop before the last unit
	// does. The watch names this application whenever either gets shorter.
	StartAfter, StopAfter []string
	// Run is the generation at which a job's spec last changed. Default: Generation.
	Run Generation

	// Revision is the generation at which the units last had to be replaced. Stable is the
	// last revision that every unit ran successfully, and is set only until the rollout of
	// the current one completes. A State that does not record revisions leaves both zero.
	Revision Generation
	Stable   *Revision

	// Paused asks the provisioner to change nothing, and only report. A workload that
	// is missing when the provisioner first looks, as after a restart of the host, is
	// still made. The watch names the application when Paused changes.
	Paused bool
	// Suspended has the ordinals whose units must stop, so that their storage can grow.
	Suspended []int
}

// Need is an application that another needs.
type Need struct {
	Name string
	// Port is the first that it declares, and zero if it has none.
	Port Port
}

// Mount is a filesystem that is attached for one unit.
type Mount struct {
	Ordinal int
	// Storage is the key in the spec's Storage.
	Storage    string
	Filesystem StorageInfo
	Attachment AttachmentInfo
}

// WorkloadReport is what the units provisioner last saw of an application.
type WorkloadReport struct {
	// Generation is that of the record which Status is about.
	Generation Generation `json:"generation,omitempty"`
	Status     Status     `json:"status,omitzero"`

	// Applied is the generation that the cloud had acted on when it listed
	// Units. Once it is the record's, no unit that is not wanted will start.
	Applied Generation `json:"applied,omitempty"`
	// Units includes those that are terminating, in order of ordinal and ID. Those do
	// not count towards the scale.
	Units []Unit `json:"units,omitempty"`
	// Addresses are those of the service in front of the units.
	Addresses []string `json:"addresses,omitempty"`

	// Operator is the status of the application's operator, and does not affect
	// Status. It is waiting before the operator first exists, terminated when it has
	// gone, and zero if there never was one.
	Operator Status `json:"operator,omitzero"`
	// Refused says that the broker will never run this generation, as Status explains.
	Refused bool `json:"refused,omitempty"`
	// Succeeded is the latest [Workload.Run] in which a job has succeeded. It is
	// believed even if the report is stale.
	Succeeded Generation `json:"succeeded,omitempty"`
	// Halt is zero unless the rollout of [Workload.Revision] is halted. It too stays valid
	// if the report is stale.
	Halt Halt `json:"halt,omitzero"`

	// Stale marks a report that this run has not confirmed, as one that was read
	// from a file. A State sets it on reading, so that the provisioner reports again
	// even if nothing has changed. A report that is written with it confirms nothing.
	Stale bool `json:"-"`
}

// NoOrdinal is the ordinal of a unit that has no stable number, as a Deployment's pod
// has none. Units with storage always have one.
const NoOrdinal = -1

// Unit is one running copy of an application.
type Unit struct {
	// ID is the cloud's name for the unit, such as "web-0".
	ID string `json:"id"`
	// UID tells the unit from an earlier one that had the same ID.
	UID     UID `json:"uid,omitempty"`
	Ordinal int `json:"ordinal"`

	// Address is a host with no port. A running unit must have one. Ports are those
	// that the unit really listens on, in the order of the spec's.
	Address string `json:"address,omitempty"`
	Ports   []Port `json:"ports,omitempty"`

	Status Status `json:"status"`
	// Current says that the unit was made from the spec that the cloud has now.
	Current bool `json:"current,omitempty"`

	// Restarts counts the times that its program has ended and been due to start
	// again. LastExit is how it last ended, and zero until the first time.
	Restarts int  `json:"restarts,omitempty"`
	LastExit Exit `json:"lastExit,omitzero"`

	// Filesystems are in order of storage name.
	Filesystems []UnitFilesystem `json:"filesystems,omitempty"`
}

// Exit is how a unit's program ended.
type Exit struct {
	// Status is as a shell gives it: 128 and the number for a signal, and 127 for a
	// program that could not start.
	Status int `json:"status"`
	// Cause is for people, as in "exit status 3". It has none of the program's output.
	Cause string    `json:"cause"`
	Time  time.Time `json:"time,omitzero"`
}

// CompareUnits gives the order of a report's units: by ordinal, then ID, then UID.
func CompareUnits(a, b Unit) int {
	if a.Ordinal != b.Ordinal {
		return cmp.Compare(a.Ordinal, b.Ordinal)
	}
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.UID, b.UID))
}

// UnitFilesystem is a filesystem as a unit has it.
type UnitFilesystem struct {
	// Storage is the key in the spec's Storage.
	Storage    string     `json:"storage"`
	ProviderID ProviderID `json:"providerID,omitempty"`
	Size       Size       `json:"size,omitempty"`
	// Path is where the unit sees it.
	Path     string `json:"path,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	Status   Status `json:"status"`
	// Volume is zero if no volume backs the filesystem.
	Volume UnitVolume `json:"volume,omitzero"`
}

// UnitVolume is the volume under a unit's filesystem.
type UnitVolume struct {
	ProviderID ProviderID `json:"providerID,omitempty"`
	Size       Size       `json:"size,omitempty"`
	Persistent bool       `json:"persistent,omitempty"`
	Status     Status     `json:"status,omitzero"`
}
