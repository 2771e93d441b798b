package state

import (
	"github.com/juju/names/v5"

	"github.com/chandler-go/chandler/internal/invalid"
)

// Storage is a filesystem or a volume, with its attachments.
//
// It is dying from when its removal is asked for, dead once its attachments are
// gone too, and gone once it also has no hold.
type Storage struct {
	// Ref.Name is the host's name for it, or for a unit's like "web/data/0".
	Ref  Ref  `json:"ref"`
	Life Life `json:"life"`

	// Scope, Slot and Request never change, but for a size that has grown.
	Scope   Scope          `json:"scope,omitzero"`
	Slot    Slot           `json:"slot,omitzero"`
	Request StorageRequest `json:"request"`
	// GrowTo is zero, or a larger size that is wanted of storage that has been made.
	// It becomes the size in Request once Info is as large. The watch names the record
	// when it changes.
	GrowTo Size `json:"growTo,omitempty"`
	// OnRemove can change only while the record is alive.
	OnRemove Removal `json:"onRemove,omitempty"`

	Attachments []Attachment `json:"attachments,omitempty"`

	// Holds, Info and Status are what storage provisioners have written. A hold
	// means that a create may have begun, and Info that one has finished.
	Holds  []Hold       `json:"holds,omitempty"`
	Info   *StorageInfo `json:"info,omitempty"`
	Status Status       `json:"status,omitzero"`

	// Stale says that this run has not confirmed Status, as in [WorkloadReport].
	Stale bool `json:"-"`
	// Deferred asks the provisioner not to begin a create yet, since the unit's
	// broker may refuse the spec. The watch names the record when that ends.
	Deferred bool `json:"-"`
}

// Warning returns the message of storage that is attached or detached as it should
// be. With any other status a message is a failure's, and the result is empty.
func (s Storage) Warning() string {
	if s.Status.Value != StatusAttached && s.Status.Value != StatusDetached {
		return ""
	}
	return s.Status.Message
}

// DataReattach is a key in the Status.Data of storage. Its value is the UID of a unit's
// attachment that can work again only after it is replaced, as when its filesystem has
// aborted. State then withdraws that attachment.
const DataReattach = "reattach"

// Scope says which worker serves storage. At most one field is set; the zero
// value is the model.
type Scope struct {
	Application Ref    `json:"application,omitzero"`
	Machine     string `json:"machine,omitempty"`
}

// Validate returns a NotValid error that names the bad field.
func (s Scope) Validate() error {
	switch {
	case s.Application != Ref{} && s.Machine != "":
		return invalid.Errorf("scope: must be an application or a machine, not both")
	case s.Application != Ref{}:
		return within("scope", s.Application.UID.Validate())
	case s.Machine != "":
		return within("scope", ValidateMachine(s.Machine))
	}
	return nil
}

// ValidateMachine returns a NotValid error unless id is like "0" or "0/lxd/1".
func ValidateMachine(id string) error {
	if len(id) > maxName || !names.IsValidMachine(id) {
		return invalid.Errorf(`machine %q: must be like "0" or "0/lxd/1"`, clip(id))
	}
	return nil
}

// ValidateStorageName returns a NotValid error that gives the rule which name breaks.
// The rules are those of [ValidateApplicationName].
func ValidateStorageName(name string) error {
	if rule := nameRule(name); rule != "" {
		return invalid.Errorf("storage %q: name %s", clip(name), rule)
	}
	return nil
}

// Slot is the place of a unit's filesystem in its application. It is zero for
// other storage.
type Slot struct {
	// Storage is the key in the spec's Storage.
	Storage string `json:"storage"`
	Ordinal int    `json:"ordinal"`
}

// StorageKind tells filesystems from volumes.
type StorageKind string

// The kinds of storage.
const (
	Filesystem StorageKind = "filesystem" // attached as a directory
	Volume     StorageKind = "volume"     // attached as a block device
)

// StorageRequest says what to make. The fields are as in [StorageSpec].
type StorageRequest struct {
	Kind         StorageKind       `json:"kind"`
	Provider     string            `json:"provider"`
	Size         Size              `json:"size"`
	Attributes   map[string]string `json:"attributes,omitempty"`
	VolumeBacked bool              `json:"volumeBacked,omitempty"`
	// Import names released storage to take over, instead of making new.
	Import ProviderID `json:"import,omitempty"`
}

// Validate returns a NotValid error that names the first bad field. It leaves
// the size, and whether the provider exists, to the storage provisioner, which
// reports on each record alone.
func (r StorageRequest) Validate() error {
	switch {
	case r.Kind != Filesystem && r.Kind != Volume:
		return invalid.Errorf("kind %q: must be filesystem or volume", clip(string(r.Kind)))
	case r.Kind == Volume && r.VolumeBacked:
		return invalid.Errorf("volume-backed: is for filesystems only")
	case r.Provider == "" || !isText(r.Provider):
		return invalid.Errorf("provider: must name a storage provider")
	case !isText(string(r.Import)):
		return invalid.Errorf("import %q: %s", clip(string(r.Import)), textRule)
	}
	return validateSettings("attributes", r.Attributes)
}

// Attachment gives storage to one host. It is gone once it is dying and has no
// hold.
type Attachment struct {
	UID  UID  `json:"uid"`
	Life Life `json:"life"`

	// Host, Path and ReadOnly never change.
	Host Host `json:"host"`
	// Path is where to put a filesystem, inside the provider's storage directory.
	// Default: that directory and the filesystem's ID.
	Path     string `json:"path,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// Withdrawn says that its unit is being stopped so that the storage can grow or be
	// mounted again. A new attachment then replaces it.
	Withdrawn bool `json:"withdrawn,omitempty"`

	// Holds and Info are what storage provisioners have written. A hold means
	// that an attach may have begun, and Info that one has finished.
	Holds []Hold          `json:"holds,omitempty"`
	Info  *AttachmentInfo `json:"info,omitempty"`
	// Stale says that Info is an earlier run's, whose path may lead to other data
	// by now. Recording the attachment confirms it.
	Stale bool `json:"-"`
}

// Host is what storage is attached to. Exactly one field is set.
type Host struct {
	// Unit is like "web/0".
	Unit    string `json:"unit,omitempty"`
	Machine string `json:"machine,omitempty"`
}

// ProviderID is what a provider calls a filesystem or a volume.
type ProviderID string

// NoImport is a value for Import that requests new storage even if an orphan has the
// same name. With an empty Import, such storage waits.
const NoImport ProviderID = "none"

// Removal says what becomes of storage whose record is removed. Empty means
// Keep.
type Removal string

// The ends that storage can come to.
const (
	Keep    Removal = "keep"    // release it: the data stays, and can be imported
	Destroy Removal = "destroy" // delete the data
)

// Validate returns a NotValid error unless r is Keep, Destroy or empty.
func (r Removal) Validate() error {
	if r != "" && r != Keep && r != Destroy {
		return invalid.Errorf("on-remove %q: must be keep or destroy", clip(string(r)))
	}
	return nil
}

// StorageInfo describes a filesystem or a volume that a provider has made.
type StorageInfo struct {
	ProviderID ProviderID `json:"providerID,omitempty"`
	Size       Size       `json:"size,omitempty"`
	// Persistent storage outlives a reboot and the unit that it serves.
	Persistent bool `json:"persistent,omitempty"`
	// Volume is the ID of the volume under a filesystem, if it has one.
	Volume ProviderID `json:"volume,omitempty"`
	// Formatted says that the volume has had a filesystem, and so must never be
	// given another, even if it reads as blank.
	Formatted bool `json:"formatted,omitempty"`
}

// AttachmentInfo says where attached storage is found. Path and Device are
// empty if the cloud mounts it with the unit.
type AttachmentInfo struct {
	// Path is a filesystem's directory on the machine.
	Path string `json:"path,omitempty"`
	// MountPoint says that Path holds the data only while something is mounted
	// there, which must be checked before use: mounts do not outlive a reboot.
	MountPoint bool `json:"mountPoint,omitempty"`
	// Device is the block device of a volume, or of the one under a filesystem.
	Device   string `json:"device,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}
