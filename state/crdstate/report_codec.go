package crdstate

import (
	"encoding/json/v2"
	"fmt"
	"hash/maphash"
	"maps"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// The keys of an owned Secret, beside those of SecretEnv.
const (
	// observedKey has the whole of Observed. It takes precedence over status, so that a crash
	// between the two writes cannot pair one report's fields with another's secrets.
	observedKey = ".observed"
	// secretKeyPrefix starts the key of a copy of each secret in Observed, for pods to use.
	secretKeyPrefix = "status."
)

func isObservedKey(key string) bool {
	return key == observedKey || strings.HasPrefix(key, secretKeyPrefix)
}

// encodedReport is a report in the form of an object's status and of its Secret.
type encodedReport struct {
	layout       statusLayout
	generation   state.Generation
	status       state.Status
	keepObserved bool
	// observed is the JSON value of Observed without its secrets.
	observed any

	// secretData is the data of the owned Secret, which is needed only if hasSecrets is true.
	secretData map[string][]byte
	hasSecrets bool
}

// encodeReport returns a NotValid error for a report that would not read back equal.
func encodeReport[O any](layout statusLayout, report state.Report[O]) (*encodedReport, error) {
	if value := report.Status.Value; parseReason(formatReason(value)) != value {
		return nil, invalid.Errorf("the status value %q cannot be a condition's reason; use lower-case words with hyphens", value)
	}
	encoded := &encodedReport{
		layout: layout, generation: report.Generation, status: report.Status, keepObserved: report.KeepObserved,
		secretData: map[string][]byte{}, hasSecrets: len(report.SecretEnv) > 0,
	}
	for name, value := range report.SecretEnv {
		if len(validation.IsConfigMapKey(name)) > 0 || isObservedKey(name) {
			return nil, invalid.Errorf("SecretEnv: %q must be a valid key of a Secret, other than %q and %q", name, observedKey, secretKeyPrefix+"*")
		}
		encoded.secretData[name] = []byte(value.Reveal())
	}
	if report.KeepObserved {
		return encoded, nil
	}

	value, err := valuecodec.Encode(report.Observed)
	if err == nil && value.JSON != nil {
		err = utiljson.Unmarshal(value.JSON, &encoded.observed)
	}
	if err == nil {
		encoded.secretData[observedKey], err = json.Marshal(value, json.Deterministic(true))
	}
	if err != nil {
		return nil, invalid.Errorf("Observed: %w", err)
	}
	for pointer, text := range value.Secrets {
		encoded.hasSecrets = true
		if key := "status" + strings.ReplaceAll(pointer, "/", "."); isObservedKey(key) && len(validation.IsConfigMapKey(key)) == 0 {
			encoded.secretData[key] = text
		}
	}
	return encoded, nil
}

// mergeStatus returns a copy of an object's status that has the report.
func (r *encodedReport) mergeStatus(previous map[string]any) map[string]any {
	status := cloneStatus(previous)
	setStatus(status, r.generation, r.status)
	if !r.keepObserved {
		r.layout.setObserved(status, r.observed)
	}
	return status
}

// cloneStatus returns a shallow copy that is not nil.
func cloneStatus(status map[string]any) map[string]any {
	copied := map[string]any{}
	maps.Copy(copied, status)
	return copied
}

// mergeSecretData returns the next data of an owned Secret.
func (r *encodedReport) mergeSecretData(previous map[string][]byte) map[string][]byte {
	data := maps.Clone(r.secretData)
	for key, value := range previous {
		if r.keepObserved && isObservedKey(key) {
			data[key] = value
		}
	}
	return data
}

// decodeReport reads the report from an object and from its Secret, which may be nil. Its
// error is about Observed.
func (s *State[S, O]) decodeReport(object *snapshot, owned *secret) (report state.Report[O], err error) {
	generation, _ := object.status[generationField].(int64)
	report.Generation, report.Status = state.Generation(generation), getStatus(object.status)
	if generation > 0 || report.Status.Value != "" || owned != nil {
		report.Stale = s.entries.getEntry(object.uid).confirmedDigest != s.digestReport(object, owned.getVersion())
	}
	for key, text := range owned.getData() {
		if !isObservedKey(key) {
			if report.SecretEnv == nil {
				report.SecretEnv = map[string]state.Secret{}
			}
			report.SecretEnv[key] = state.NewSecret(string(text))
		}
	}

	var value valuecodec.Value
	if data, found := owned.getData()[observedKey]; found {
		err = jsonparse.Unmarshal(data, &value)
	} else if observed := s.layout.getObserved(object.status); observed != nil {
		value.JSON, err = json.Marshal(observed, json.Deterministic(true))
	}
	if err == nil {
		report.Observed, err = valuecodec.Decode[O](value, json.RejectUnknownMembers(false)) // A schema may add defaults.
	}
	if err != nil {
		return report, fmt.Errorf("%w; correct the status, or edit the spec to discard it", err)
	}
	return report, nil
}

var digestSeed = maphash.MakeSeed()

// digestReport identifies the report in an object and in the version of its Secret.
func (s *State[S, O]) digestReport(object *snapshot, secretVersion string) uint64 {
	_, ready, _ := findReady(object.status)
	parts := []any{ready, object.status[generationField], object.status[dataField], s.layout.selectFields(object.status), secretVersion}
	data, _ := json.Marshal(parts, json.Deterministic(true)) // The parts were decoded from JSON.
	return maphash.Bytes(digestSeed, data)
}
