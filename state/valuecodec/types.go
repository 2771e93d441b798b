package valuecodec

import (
	"cmp"
	"encoding"
	"encoding/json/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/chandler-go/chandler/state"
)

var secretType = reflect.TypeFor[state.Secret]()

// typeInfo is what the codec derives once from a type.
type typeInfo struct {
	// isPlain says that every value that JSON accepts reads back equal, so none is verified.
	isPlain          bool
	hasMarshalMethod bool
	// hasSecretField says that the type contains state.Secret, other than in an interface.
	hasSecretField bool
	// needsFieldPaths says that a type with a marshal method contains it.
	needsFieldPaths bool
	// hasFlags says that the type contains one of flagTypes.
	hasFlags bool
	// fields are those of a struct, without the ones that the codec omits.
	fields []fieldInfo
}

type fieldInfo struct {
	index int
	// name is the name in the JSON tag, or else in Go.
	name                   string
	isExported, isEmbedded bool
}

var typeInfos sync.Map // reflect.Type to *typeInfo

func getTypeInfo(t reflect.Type) *typeInfo {
	if cached, found := typeInfos.Load(t); found {
		return cached.(*typeInfo)
	}
	isSecret := func(t reflect.Type) bool { return t == secretType }
	info := &typeInfo{
		isPlain: isPlain(t, 0), hasMarshalMethod: hasMarshalMethod(t), hasSecretField: containsType(t, isSecret), fields: listFields(t),
		hasFlags: containsType(t, func(part reflect.Type) bool { return slices.Contains(flagTypes, part) }),
		needsFieldPaths: containsType(t, func(part reflect.Type) bool {
			return !isSecret(part) && part.Kind() != reflect.Pointer && hasMarshalMethod(part) && containsType(part, isSecret)
		}),
	}
	typeInfos.Store(t, info)
	return info
}

func listFields(t reflect.Type) (fields []fieldInfo) {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		if tag := field.Tag.Get("json"); tag != "-" {
			name, _, _ := strings.Cut(tag, ",")
			fields = append(fields, fieldInfo{field.Index[0], cmp.Or(name, field.Name), field.IsExported(), field.Anonymous})
		}
	}
	return fields
}

// containsType reports whether root, or the type of one of its exported parts, matches.
func containsType(root reflect.Type, matches func(reflect.Type) bool) bool {
	visited := map[reflect.Type]bool{}
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if visited[t] {
			return false
		}
		visited[t] = true
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			return matches(t) || visit(t.Elem())
		default:
			return matches(t) || slices.ContainsFunc(listFields(t), func(field fieldInfo) bool {
				return (field.isExported || field.isEmbedded) && visit(t.Field(field.index).Type)
			})
		}
	}
	return visit(root)
}

func isPlain(t reflect.Type, depth int) bool {
	const maxTypeDepth = 8 // This ends a recursive type too.
	if depth > maxTypeDepth || hasMarshalMethod(t) || implementsAny(t, reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[json.UnmarshalerFrom](),
		reflect.TypeFor[encoding.TextUnmarshaler](), reflect.TypeFor[interface{ IsZero() bool }]()) {
		return false
	}
	switch t.Kind() {
	case reflect.Interface, reflect.Func, reflect.Chan:
		return false
	case reflect.Map:
		return t.Key().Kind() != reflect.Pointer && isPlain(t.Key(), depth+1) && isPlain(t.Elem(), depth+1)
	case reflect.Pointer:
		// A pointer to nil is encoded as null, and reads back as a nil pointer.
		return !slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, t.Elem().Kind()) && isPlain(t.Elem(), depth+1)
	case reflect.Slice, reflect.Array:
		return isPlain(t.Elem(), depth+1)
	case reflect.Struct:
		return hasPlainFields(t, depth, map[string]bool{})
	default:
		return true
	}
}

var plainTag = regexp.MustCompile(`^(\w[\w./-]*)?(,omitempty|,omitzero)*$`)

// hasPlainFields adds the JSON names of the fields to names, since JSON omits a duplicate.
func hasPlainFields(t reflect.Type, depth int, names map[string]bool) bool {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		name = cmp.Or(name, field.Name)
		switch {
		case !field.IsExported() || !plainTag.MatchString(tag) || !isPlain(field.Type, depth+1):
			return false
		case field.Anonymous:
			if tag != "" || field.Type.Kind() != reflect.Struct || !hasPlainFields(field.Type, depth+1, names) {
				return false
			}
		case names[name]:
			return false
		default:
			names[name] = true
		}
	}
	return true
}

func hasMarshalMethod(t reflect.Type) bool {
	return implementsAny(t, reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextAppender]())
}

func implementsAny(t reflect.Type, interfaces ...reflect.Type) bool {
	return slices.ContainsFunc(interfaces, reflect.PointerTo(t).Implements)
}
