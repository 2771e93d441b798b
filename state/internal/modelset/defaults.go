package modelset

import (
	"cmp"
	"reflect"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/store"
)

// ValidateDefaults returns a NotValid error if defaults cannot apply to every model of a set.
func ValidateDefaults(defaults store.Config) error {
	if defaults.Model.Name != "" || defaults.Model.UUID != "" {
		return invalid.Errorf("the default store.Config must not set Model.Name or Model.UUID: pass them to Open")
	}
	return defaults.Validate()
}

// applyDefaults sets each zero field of config, and names the model. It uses reflection so
// that it cannot omit a field.
func applyDefaults(config, defaults store.Config) store.Config {
	config.Model.Name = cmp.Or(config.Model.Name, store.DefaultModel)
	config.Model.ControllerUUID = cmp.Or(config.Model.ControllerUUID, defaults.Model.ControllerUUID)
	fields := reflect.ValueOf(&config).Elem()
	for i := range fields.NumField() {
		if field := fields.Field(i); field.IsZero() {
			field.Set(reflect.ValueOf(defaults).Field(i))
		}
	}
	return config
}
