package modelfile

import (
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

// documentEnd matches YAML's end marker, when only comments follow it.
var documentEnd = regexp.MustCompile(`\n\.\.\.(\s+(#.*)?)*$`)

// MayBeTruncated reports whether data, which [Parse] accepts, could be the start of a
// longer file whose applications differ. That is so unless the file itself shows where
// "applications" ends: with a closing brace, as in JSON, with a later top-level key, or
// with a last line of "...".
func MayBeTruncated(data []byte) bool {
	text, err := decodeText(data)
	if err != nil {
		return true
	}
	if _, startsAsJSON := asJSON(text); startsAsJSON || documentEnd.MatchString(text) {
		return false
	}
	root, _, err := readTree(text)
	if err != nil || root.Kind != yaml.MappingNode {
		return true
	}
	if root.Style&yaml.FlowStyle != 0 {
		return false
	}
	var isAfterApplications bool
	for pair := range slices.Chunk(root.Content, 2) {
		if isAfterApplications {
			return false
		}
		isAfterApplications = resolve(pair[0]).Value == "applications"
		if isAfterApplications && pair[1].Style&yaml.FlowStyle != 0 {
			return false
		}
	}
	return true
}
