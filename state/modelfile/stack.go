package modelfile

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file reads the keys that make applications a stack.

func needs(v *value) ([]string, error) {
	if items := v.items(); len(items) > state.MaxNeeds {
		return nil, v.errorf("must have at most %d entries", state.MaxNeeds)
	}
	return listOf(v, func(item *value) (string, error) {
		name, err := setting(item)
		if err != nil {
			return "", err
		}
		return name, item.check(state.Spec{Needs: []string{name}})
	})
}

// blameNeed puts an error on the line of the need that it is about.
func blameNeed(err *store.NeedError, applications []*value) error {
	v := applications[slices.IndexFunc(applications, func(app *value) bool { return app.key == err.Application })]
	entries, _ := v.entries() // It has been read once.
	v = entries[slices.IndexFunc(entries, func(entry *value) bool { return entry.key == "needs" })]
	items := v.items()
	return errorf(items[slices.IndexFunc(items, func(item *value) bool { return item.node.Value == err.Need })].line, "%v", err)
}

// initCommands refuses a flat list, which may be the words of one command.
func initCommands(v *value) ([][]string, error) {
	items := v.items()
	if len(items) > 1 && items[0].node.Kind == yaml.ScalarNode && len(strings.Fields(items[0].node.Value)) == 1 {
		return nil, v.errorf("could be one command or several; write each as a list, as in [[prog, arg], [other]]")
	}
	return listOf(v, command)
}

func files(v *value) (map[string]string, error) {
	return mapOf(v, func(entry *value) (string, error) {
		text, err := uncut(entry)
		if err != nil {
			return "", err
		}
		return text, entry.check(state.Spec{Files: map[string]string{entry.key: text}})
	})
}

func secretFiles(v *value) (map[string]state.Secret, error) {
	return mapOf(v, func(entry *value) (state.Secret, error) {
		text, err := secret(entry)
		if err != nil {
			return text, err
		}
		return text, entry.check(state.Spec{SecretFiles: map[string]state.Secret{entry.key: text}})
	})
}

// user reads UID or UID:GID. Without a GID, the group is the account's primary group.
func user(v *value) (*state.User, error) {
	text, err := token(v)
	if err != nil {
		return nil, err
	}
	first, second, hasGroup := strings.Cut(text, ":")
	if !hasGroup {
		second = first
	}
	var ids [2]uint32
	for i, part := range []string{strings.TrimSpace(first), strings.TrimSpace(second)} {
		id, err := strconv.ParseUint(part, 10, 31)
		if err != nil {
			return nil, v.mustBe("UID or UID:GID, in numbers from 0 to " + strconv.Itoa(math.MaxInt32) + "; a name differs between machines and images")
		}
		if err := refuseOctal(v, part); err != nil {
			return nil, err
		}
		ids[i] = uint32(id)
	}
	return &state.User{UID: ids[0], GID: ids[1], PrimaryGroup: !hasGroup}, nil
}

func printUser(u *state.User) any {
	if u == nil {
		return nil
	}
	return u.String()
}

func updateOrder(v *value) (state.UpdateOrder, error) {
	text, err := token(v)
	return state.UpdateOrder(text), err
}
