// Package valuecodec encodes values so that they read back equal. Use it in a State of your
// own, or to send records to another process: encoding/json redacts every [state.Secret],
// and omits the Stale field of a report.
//
//	data, err := valuecodec.Marshal(workload) // data contains the secrets
//	if err != nil {
//		return copied, err
//	}
//	err = valuecodec.Unmarshal(data, &copied)
//
// [Encode] and [Decode] do the same with the secrets separate from the JSON, and [Schema]
// adds a version and migrations.
//
// Fields are named as by encoding/json. A value that would not read back equal is NotValid,
// and the error names the field. Examples are an unexported field that is set, text that is
// not UTF-8, and an interface that holds anything but nil, bool, float64, string, []any or
// map[string]any. These differences are allowed:
//
//   - A field that is tagged `json:"-"` is omitted, except in the types of package state.
//   - An empty slice or map may read back as nil.
//   - A type with its own marshal method, such as time.Time, is compared by its Equal method
//     if it has one, and otherwise by its encoding and its exported fields.
//
// Decoding fails for a stored field or secret that the type does not have. No error quotes a
// value.
package valuecodec
