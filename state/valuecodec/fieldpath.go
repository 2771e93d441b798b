package valuecodec

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/state"
)

// A field path, such as `.Users["root"].Keys[0]`, locates a secret in a Go value. Format 2 of the
// store has one for every secret. They are still written where a marshal method hides a secret
// from the encoder's options, so that it has no JSON pointer.

// restoreByFieldPath returns a copy of value with those of secrets that it has fields for, and
// deletes them from secrets. Like JSON, it prefers an exact match of names to one that ignores case.
func restoreByFieldPath[T any](value *T, secrets map[string][]byte) *T {
	restore := func(getKey func(path string) string) {
		value = replaceSecrets(value, func(path string, secret state.Secret) state.Secret {
			key := getKey(path)
			if text, found := secrets[key]; found && secret.IsZero() {
				delete(secrets, key)
				return state.NewSecret(string(text))
			}
			return secret
		})
	}
	restore(func(path string) string { return path })
	if len(secrets) > 0 {
		keys := map[string]string{}
		for key := range secrets {
			keys[foldFieldNames(key)] = key
		}
		restore(func(path string) string {
			if key, found := keys[foldFieldNames(path)]; found {
				return key
			}
			return path
		})
	}
	return value
}

var pathStep = regexp.MustCompile(`\["(?:[^"\\]|\\.)*"\]|\.[^\[]*`)

// foldFieldNames converts the field names in path to lower case, and leaves its map keys.
func foldFieldNames(path string) string {
	return pathStep.ReplaceAllStringFunc(path, func(step string) string {
		if step[0] == '[' {
			return step
		}
		return strings.ToLower(step)
	})
}

type secretReplacer func(path string, secret state.Secret) state.Secret

// replaceSecrets returns a copy of value with the results of replace. value must have no cycle.
func replaceSecrets[T any](value *T, replace secretReplacer) *T {
	copied := *value
	replace.apply(reflect.ValueOf(&copied).Elem(), "")
	return &copied
}

// apply modifies v, after it has copied any memory that v shares.
func (replace secretReplacer) apply(v reflect.Value, path string) {
	switch kind := v.Kind(); {
	case !getTypeInfo(v.Type()).hasSecretField:
	case v.Type() == secretType:
		secret, _ := reflect.TypeAssert[state.Secret](v)
		v.Set(reflect.ValueOf(replace(path, secret)))
	case kind == reflect.Struct:
		for _, field := range getTypeInfo(v.Type()).fields {
			if field.isExported {
				replace.apply(v.Field(field.index), path+"."+field.name)
			} else if field.isEmbedded && v.Field(field.index).Kind() == reflect.Struct {
				replace.apply(v.Field(field.index), path)
			}
		}
	case kind != reflect.Array && v.IsNil():
	case kind == reflect.Pointer:
		v.Set(copyValue(v.Elem()).Addr())
		replace.apply(v.Elem(), path)
	case kind == reflect.Map:
		entries := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, entry := range v.Seq2() {
			entry = copyValue(entry)
			replace.apply(entry, path+"["+strconv.Quote(fmt.Sprint(key))+"]")
			entries.SetMapIndex(key, entry)
		}
		v.Set(entries)
	default:
		if kind == reflect.Slice {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		}
		for i := range v.Len() {
			replace.apply(v.Index(i), path+"["+strconv.Itoa(i)+"]")
		}
	}
}

// copyValue returns an addressable shallow copy.
func copyValue(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
