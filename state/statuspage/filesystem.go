package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// The statuses of storage that has no record, and can be imported.
const (
	// StatusReleased is for storage that was kept when its record was removed.
	StatusReleased state.StatusValue = "released"
	// StatusOrphaned is for storage that is tagged as the model's and that the store
	// lacks, as after an older backup is restored.
	StatusOrphaned state.StatusValue = "orphaned"
)

// Filesystem is the status of one filesystem or volume. It outlasts the unit that uses it.
type Filesystem struct {
	// Name is like "web/data/0" for a unit's. A released or orphaned filesystem may have
	// the name of another.
	Name string `json:"name"`
	// Application, Storage and Ordinal are zero if no application owns it.
	Application string `json:"application"`
	Storage     string `json:"storage"`
	Ordinal     int    `json:"ordinal"`
	Provider    string `json:"provider"`
	// ID is empty until the filesystem is created. It is the value to import.
	ID state.ProviderID `json:"id"`
	// Size is the requested size until the filesystem is created.
	Size state.Size `json:"size"`
	// GrowTo is zero, or a larger size that it has yet to reach.
	GrowTo state.Size `json:"growTo,omitempty"`
	// Path is that of its first attachment, and is empty unless it is attached.
	Path string `json:"path"`
	Condition

	// UID distinguishes filesystems that have the same name.
	UID      state.UID     `json:"-"`
	OnRemove state.Removal `json:"-"`
	// Stale says that this run has not confirmed the status, and so Path is empty.
	Stale bool `json:"-"`
}

// ImportAdvice returns a sentence that says how to import the filesystem.
func (f Filesystem) ImportAdvice() string {
	return fmt.Sprintf("to import it, give an application the storage {provider: %s, size: %s, import: %s}", f.Provider, f.Size, f.ID)
}

// describeFilesystems requires that released was read after the records.
func describeFilesystems(apps []store.ApplicationStatus, unowned []state.Storage, released []state.Released) []Filesystem {
	isReleased := make(map[state.UID]bool, len(released))
	for _, item := range released {
		isReleased[item.Ref.UID] = true
	}
	filesystems := []Filesystem{}
	addRecords := func(records []state.Storage) {
		for _, record := range records {
			if !isReleased[record.Ref.UID] {
				filesystems = append(filesystems, describeRecord(record))
			}
		}
	}
	for _, app := range apps {
		addRecords(app.Storage)
	}
	addRecords(unowned)
	for _, item := range released {
		filesystems = append(filesystems, describeReleased(item))
	}
	return filesystems
}

func describeRecord(record state.Storage) Filesystem {
	f := Filesystem{
		Name: record.Ref.Name, Application: record.Scope.Application.Name, Storage: record.Slot.Storage, Ordinal: record.Slot.Ordinal,
		Provider: record.Request.Provider, Size: record.Request.Size, GrowTo: record.GrowTo,
		Status: cmp.Or(record.Status.Value, state.StatusPending), Message: record.Status.Message,
		UID: record.Ref.UID, OnRemove: record.OnRemove, Stale: record.Stale,
	}
	if record.Info != nil {
		f.ID, f.Size = record.Info.ProviderID, cmp.Or(record.Info.Size, f.Size)
	}
	attached := slices.IndexFunc(record.Attachments, func(a state.Attachment) bool { return a.Info != nil && !a.Stale })
	switch {
	case record.Stale:
		f.Condition = Condition{Status: state.StatusWaiting, Message: "waiting for the storage provisioner"}
	case attached >= 0:
		f.Path = record.Attachments[attached].Info.Path
	case f.Status == state.StatusAttached:
		f.Status = state.StatusDetaching // The attachment is removed before the status is updated.
	}
	return f
}

func describeReleased(item state.Released) Filesystem {
	f := Filesystem{
		Name: item.Ref.Name, Provider: item.Provider, ID: item.Info.ProviderID, Size: item.Info.Size, UID: item.Ref.UID,
		Application: item.Scope.Application.Name, Storage: item.Slot.Storage, Ordinal: item.Slot.Ordinal,
	}
	f.Condition = Condition{Status: StatusReleased, Message: f.ImportAdvice()}
	return f
}

// appendUnrecorded adds the items of inventory that filesystems lacks.
func appendUnrecorded(filesystems []Filesystem, inventory storage.Inventory) []Filesystem {
	isListed := map[state.ProviderID]bool{}
	for _, f := range filesystems {
		// A restored record fails if its storage has since passed to another record.
		isListed[f.ID] = isListed[f.ID] || f.Status != state.StatusError
	}
	for _, item := range slices.Concat(inventory.Orphans, inventory.Released) {
		// A provider that is registered under two names lists each item twice.
		if id := item.Info.ProviderID; id == "" || !isListed[id] {
			filesystems = append(filesystems, DescribeStored(item))
			isListed[id] = true
		}
	}
	return filesystems
}

// DescribeStored returns the status of storage that a provider lists and a store lacks.
func DescribeStored(item storage.Stored) Filesystem {
	id := item.Info.ProviderID
	f := Filesystem{
		Name: cmp.Or(item.Owner.Name, string(id)), Provider: item.Provider, ID: id, Size: item.Info.Size,
		UID: cmp.Or(item.Owner.UID, state.UID(id)),
	}
	if parts := strings.Split(item.Owner.Name, "/"); len(parts) == 3 {
		f.Application, f.Storage = parts[0], parts[1]
		f.Ordinal, _ = strconv.Atoi(parts[2]) // The store generated the name.
	}
	f.Condition = Condition{Status: StatusReleased, Message: f.ImportAdvice()}
	if item.Owner.UID != "" {
		f.Condition = Condition{Status: StatusOrphaned, Message: "it is not in the state file; " + f.Message}
	}
	return f
}
