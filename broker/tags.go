package broker

import (
	"maps"

	"github.com/chandler-go/chandler/state"
)

// The tags that say who owns an object. A host's tags cannot override them.
const (
	TagController  = "juju-controller-uuid"
	TagModel       = "juju-model-uuid"
	TagApplication = "chandler-application-uid"
)

// Tags returns the host's tags, overridden by those that say who owns an object.
// The application is empty for what belongs to the model itself.
func Tags(model state.Model, application state.UID, host map[string]string) map[string]string {
	tags := make(map[string]string, len(host)+3)
	maps.Copy(tags, host)
	tags[TagController] = string(model.ControllerUUID)
	tags[TagModel] = string(model.UUID)
	delete(tags, TagApplication)
	if application != "" {
		tags[TagApplication] = string(application)
	}
	return tags
}

// Owns reports whether an object with these tags belongs to the model.
func Owns(model state.Model, tags map[string]string) bool {
	return tags[TagController] == string(model.ControllerUUID) && tags[TagModel] == string(model.UUID)
}

// ModelOf returns the UUIDs that an object's tags have. They do not give the name.
func ModelOf(tags map[string]string) state.Model {
	return state.Model{UUID: state.UID(tags[TagModel]), ControllerUUID: state.UID(tags[TagController])}
}
