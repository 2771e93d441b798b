package crdstate

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/state"
)

// This file converts a state.Status to the Ready condition and back.

const (
	readyType = "Ready"
	// unknownReason stands for the empty StatusValue, since a condition must have a reason.
	unknownReason = "Unknown"
)

// formatReason converts a value such as "awaiting-restart" to a reason such as "AwaitingRestart".
func formatReason(value state.StatusValue) string {
	var reason strings.Builder
	for word := range strings.FieldsFuncSeq(string(value), func(r rune) bool { return r == '-' }) {
		reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return cmp.Or(reason.String(), unknownReason)
}

// parseReason is the inverse of formatReason.
func parseReason(reason string) state.StatusValue {
	if reason == unknownReason {
		return ""
	}
	var value strings.Builder
	for i, r := range reason {
		if i > 0 && unicode.IsUpper(r) {
			value.WriteByte('-')
		}
		value.WriteRune(unicode.ToLower(r))
	}
	return state.StatusValue(value.String())
}

// findReady returns the conditions in status, and the Ready condition with its index, or -1.
func findReady(status map[string]any) (conditions []any, ready map[string]any, index int) {
	conditions, _ = status[conditionsField].([]any)
	for index, element := range conditions {
		if condition, _ := element.(map[string]any); condition["type"] == readyType {
			return conditions, condition, index
		}
	}
	return conditions, nil, -1
}

// getStatus reads the Ready condition and its data from an object's status.
func getStatus(status map[string]any) (result state.Status) {
	_, ready, _ := findReady(status)
	reason, _ := ready["reason"].(string)
	since, _ := ready["lastTransitionTime"].(string)
	result.Value = parseReason(reason)
	result.Message, _ = ready["message"].(string)
	result.Since, _ = time.Parse(time.RFC3339, since) // An invalid time is left zero, and the next report sets it.
	result.Data, _, _ = unstructured.NestedStringMap(status, dataField)
	return result
}

// setStatus replaces the Ready condition, its data and observedGeneration in an object's
// status. It does not modify the slices or maps that status contains.
func setStatus(status map[string]any, generation state.Generation, next state.Status) {
	data := map[string]any{}
	for key, value := range next.Data {
		data[key] = value
	}
	setField(status, dataField, data, len(data) > 0)
	setField(status, generationField, int64(generation), generation != 0)

	var replacement []any
	if next.Value != "" || next.Message != "" {
		replacement = []any{makeReady(generation, next)}
	}
	conditions, _, index := findReady(status)
	if index < 0 {
		conditions = slices.Concat(conditions, replacement)
	} else {
		conditions = slices.Concat(conditions[:index], replacement, conditions[index+1:])
	}
	setField(status, conditionsField, conditions, len(conditions) > 0)
}

func makeReady(generation state.Generation, status state.Status) map[string]any {
	value := "False"
	switch status.Value {
	case state.StatusActive:
		value = "True"
	case "":
		value = "Unknown"
	}
	if status.Since.IsZero() {
		status.Since = time.Now()
	}
	return map[string]any{
		"type": readyType, "status": value, "reason": formatReason(status.Value), "message": status.Message,
		"observedGeneration": int64(generation), "lastTransitionTime": status.Since.UTC().Format(time.RFC3339),
	}
}
