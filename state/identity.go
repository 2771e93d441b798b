package state

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/juju/errors"
	"github.com/juju/names/v5"

	"github.com/chandler-go/chandler/internal/invalid"
)

// maxName is the length of a DNS label and of a Kubernetes label's value.
const maxName = 63

// UID identifies one record for all time. It has 1 to 63 lower-case letters,
// digits and inner hyphens, so that it can go into file names and cloud tags.
type UID string

// NewUID returns a random UUID.
func NewUID() UID { return UID(uuid.New().String()) }

// Validate returns a NotValid error if u is not of the documented form.
func (u UID) Validate() error {
	if !isLabel(string(u)) {
		return invalid.Errorf("UID %q: must be 1 to %d lower-case letters, digits and inner hyphens", clip(string(u)), maxName)
	}
	return nil
}

// Ref names a record. A record that is removed and added again under the same
// name has a new UID and inherits nothing.
type Ref struct {
	UID  UID    `json:"uid"`
	Name string `json:"name"`
}

// String returns the name and the start of the UID, as in "web (5f0c2a1e)".
func (r Ref) String() string {
	return r.Name + " (" + string(r.UID[:min(len(r.UID), 8)]) + ")"
}

// ValidateApplication returns a NotValid error unless r could be an application's. A
// broker calls it before r goes into a name or a path.
func (r Ref) ValidateApplication() error {
	return cmp.Or(ValidateApplicationName(r.Name), r.UID.Validate())
}

// Life is how far a record is on its way out. It only moves forward.
type Life string

// The stages of a record's life. After Dead it is gone.
const (
	Alive Life = "alive" // wanted
	Dying Life = "dying" // removal was asked for; something still depends on it
	Dead  Life = "dead"  // only clean-up is left
)

// ErrNotAlive is the kind of error that refuses a hold on, or a change to, a
// record that is being removed.
const ErrNotAlive = errors.ConstError("not alive")

// Generation counts changes to what a host wants. It starts at 1.
type Generation int64

// Hold is a finalizer. It names a provisioner that may have made something for a
// record, and keeps the record until that one has cleaned up. Workers that share a
// State but clean up apart use different names.
type Hold string

// Validate returns a NotValid error unless h has 1 to 63 lower-case letters,
// digits and inner hyphens.
func (h Hold) Validate() error {
	if !isLabel(string(h)) {
		return invalid.Errorf("hold %q: must be 1 to %d lower-case letters, digits and inner hyphens", clip(string(h)), maxName)
	}
	return nil
}

// Model identifies a set of applications, and the controller that owns it. Both
// UUIDs tag everything that is made in a cloud.
type Model struct {
	Name           string `json:"name"`
	UUID           UID    `json:"uuid"`
	ControllerUUID UID    `json:"controllerUUID"`
}

// Validate returns a NotValid error that names the first bad field.
func (m Model) Validate() error {
	if !isLabel(m.Name) || !names.IsValidModelName(m.Name) {
		return invalid.Errorf("model name %q: must be 1 to %d lower-case letters, digits and inner hyphens", clip(m.Name), maxName)
	}
	// The length check is ours: names accepts a UUID with junk around it.
	const uuidLength = 36
	if len(m.UUID) != uuidLength || !names.IsValidModel(string(m.UUID)) {
		return invalid.Errorf("model UUID %q: must be a lower-case UUID", clip(string(m.UUID)))
	}
	if len(m.ControllerUUID) != uuidLength || !names.IsValidController(string(m.ControllerUUID)) {
		return invalid.Errorf("controller UUID %q: must be a lower-case UUID", clip(string(m.ControllerUUID)))
	}
	return nil
}

// Ref returns the key under which watches name the model.
func (m Model) Ref() Ref { return Ref{UID: m.UUID, Name: m.Name} }

// Tag returns the model's tag, "model-<uuid>".
func (m Model) Tag() names.ModelTag { return names.NewModelTag(string(m.UUID)) }

// ControllerTag returns the controller's tag, "controller-<uuid>".
func (m Model) ControllerTag() names.ControllerTag {
	return names.NewControllerTag(string(m.ControllerUUID))
}

// ValidateApplicationName returns a NotValid error that gives the rule which name
// breaks. A name has up to 63 lower-case letters, digits and single inner hyphens. It
// starts with a letter, and has one in each part between hyphens: "web2" is valid, and
// "web-2" is not.
func ValidateApplicationName(name string) error {
	if rule := nameRule(name); rule != "" {
		return invalid.Errorf("application %q: name %s", clip(name), rule)
	}
	return nil
}

// UnitTag returns the tag of an application's unit, whose Id is like "web/0".
func UnitTag(application string, ordinal int) (names.UnitTag, error) {
	if err := ValidateApplicationName(application); err != nil {
		return names.UnitTag{}, err
	}
	if ordinal < 0 {
		return names.UnitTag{}, invalid.Errorf("unit of %q: ordinal must not be negative", application)
	}
	return names.NewUnitTag(application + "/" + strconv.Itoa(ordinal)), nil
}

// nameRule returns the rule that an application or storage name breaks, or "".
func nameRule(name string) string {
	switch {
	case name == "":
		return "must not be empty"
	case len(name) > maxName:
		return "must be at most " + strconv.Itoa(maxName) + " characters"
	case names.IsValidApplication(name):
		return ""
	case name != strings.ToLower(name):
		return "must be lower case"
	case !isLabel(name) || strings.Contains(name, "--"):
		return "must have only letters, digits and single inner hyphens"
	case name[0] < 'a':
		return "must start with a letter"
	}
	return "must have a letter in each part between hyphens"
}

func isLabel(s string) bool {
	if s == "" || len(s) > maxName || s[0] == '-' || s[len(s)-1] == '-' {
		return false
	}
	for _, c := range []byte(s) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return true
}

// clip keeps absurd input from making an absurd error.
func clip(s string) string {
	if len(s) > 80 {
		return s[:77] + "..."
	}
	return s
}

// Identity distinguishes the States of one model, such as the original and a restored backup
// of it. The original has the zero Identity. The State with the latest RestoredAt supersedes the others.
type Identity struct {
	ID UID `json:"id"`
	// RestoredAt is when the State replaced an earlier one.
	RestoredAt time.Time `json:"restoredAt"`
}
