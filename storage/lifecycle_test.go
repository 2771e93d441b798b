package storage

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// stage is how far provisioners have got with storage or an attachment.
type stage int

const (
	untouched stage = iota
	begun
	done
	doneByAnother
)

func (s stage) holds() []state.Hold {
	return map[stage][]state.Hold{begun: {"us"}, done: {"us"}, doneByAnother: {"them"}}[s]
}

func stored(life state.Life, s stage, attachments ...state.Attachment) state.Storage {
	item := state.Storage{Life: life, Holds: s.holds(), Attachments: attachments}
	if s >= done {
		item.Info = &state.StorageInfo{}
	}
	return item
}

func attachment(uid state.UID, life state.Life, s stage) state.Attachment {
	a := state.Attachment{UID: uid, Life: life, Holds: s.holds()}
	if s >= done {
		a.Info = &state.AttachmentInfo{}
	}
	return a
}

func TestNextStep(t *testing.T) {
	const alive, dying, dead = state.Alive, state.Dying, state.Dead
	type row struct {
		item      state.Storage
		onRemove  state.Removal
		unmanaged bool
		attached  []state.UID
		skip      []step
		want      step
	}
	attachA, detachA := step{attach, "a"}, step{detach, "a"}
	for name, c := range map[string]row{
		"alive, new":               {item: stored(alive, untouched), want: step{operation: create}},
		"alive, begun":             {item: stored(alive, begun, attachment("a", alive, untouched)), want: step{operation: create}},
		"alive, create just tried": {item: stored(alive, begun, attachment("a", alive, untouched)), skip: []step{{operation: create}}},
		"alive, made":              {item: stored(alive, done), onRemove: state.Destroy},
		"alive, another's":         {item: stored(alive, doneByAnother), want: step{operation: create}},
		"alive, filtered out":      {item: stored(alive, begun), unmanaged: true},

		"dying, not made": {item: stored(dying, begun, attachment("a", alive, untouched))},
		"dying, in use":   {item: stored(dying, done, attachment("a", alive, done)), attached: []state.UID{"a"}, onRemove: state.Destroy},

		"dead, never begun":  {item: stored(dead, untouched), onRemove: state.Destroy},
		"dead, begun":        {item: stored(dead, begun), onRemove: state.Destroy, want: step{operation: destroy}},
		"dead, destroy":      {item: stored(dead, done), onRemove: state.Destroy, want: step{operation: destroy}},
		"dead, keep":         {item: stored(dead, done), onRemove: state.Keep, want: step{operation: release}},
		"dead, unsaid":       {item: stored(dead, done), want: step{operation: release}},
		"dead, misspelt":     {item: stored(dead, done), onRemove: "Destroy", want: step{operation: release}},
		"dead, filtered out": {item: stored(dead, done), unmanaged: true, want: step{operation: release}},
		"dead, another's":    {item: stored(dead, doneByAnother), onRemove: state.Destroy},
		"dead, yet attached": {item: stored(dead, done, attachment("a", dying, doneByAnother)), onRemove: state.Destroy},

		"attachment, new":               {item: stored(alive, done, attachment("a", alive, untouched)), want: attachA},
		"attachment, begun":             {item: stored(alive, done, attachment("a", alive, begun)), want: attachA},
		"attachment, earlier process":   {item: stored(alive, done, attachment("a", alive, done)), want: attachA},
		"attachment, this process":      {item: stored(alive, done, attachment("a", alive, done)), attached: []state.UID{"a"}},
		"attachment, another's":         {item: stored(alive, done, attachment("a", alive, doneByAnother)), attached: []state.UID{"a"}, want: attachA},
		"attachment, filtered out":      {item: stored(alive, done, attachment("a", alive, done)), unmanaged: true},
		"attachment, new on dying":      {item: stored(dying, done, attachment("a", alive, untouched))},
		"attachment, rebooted on dying": {item: stored(dying, done, attachment("a", alive, done)), want: attachA},

		"detachment, never begun":  {item: stored(alive, done, attachment("a", dying, untouched))},
		"detachment, begun":        {item: stored(alive, done, attachment("a", dying, begun)), want: detachA},
		"detachment, made":         {item: stored(dying, done, attachment("a", dying, done)), want: detachA},
		"detachment, filtered out": {item: stored(alive, done, attachment("a", dying, done)), unmanaged: true, want: detachA},
		"detachment, goes first":   {item: stored(alive, done, attachment("b", alive, untouched), attachment("a", dying, done)), want: detachA},
		"detachment, just tried": {
			item: stored(alive, done, attachment("a", dying, done), attachment("b", alive, untouched)), skip: []step{detachA}, want: step{attach, "b"},
		},
	} {
		c.item.OnRemove = c.onRemove
		assert.Equal(t, c.want, next(view{Storage: c.item, hold: "us", managed: !c.unmanaged, attached: c.attached}, c.skip), name)
	}
}

func TestStatusWhenNothingFails(t *testing.T) {
	made, wanted, going := attachment("a", state.Alive, done), attachment("b", state.Alive, begun), attachment("c", state.Dying, done)
	for _, c := range []struct {
		item state.Storage
		want state.StatusValue
	}{
		{stored(state.Alive, begun, wanted), state.StatusPending},
		{stored(state.Alive, done), state.StatusDetached},
		{stored(state.Alive, done, wanted), state.StatusAttaching},
		{stored(state.Alive, done, made, wanted), state.StatusAttaching},
		{stored(state.Alive, done, made), state.StatusAttached},
		{stored(state.Alive, done, made, wanted, going), state.StatusDetaching},
		{stored(state.Dead, done), state.StatusDetached},
	} {
		assert.Equal(t, state.Status{Value: c.want}, progress(c.item), "%+v", c.item)
	}
}

func TestStatusWhileFailing(t *testing.T) {
	busy := errors.New("busy")
	stuck := []error{errors.NotValid, errors.NotSupported, errors.NotFound, errors.AlreadyExists, backoff.Permanent(busy)}
	for op, want := range map[operation]struct{ retried, stuck state.StatusValue }{
		create:  {retried: state.StatusPending},
		attach:  {retried: state.StatusAttaching},
		detach:  {retried: state.StatusDetaching, stuck: state.StatusDetaching},
		destroy: {retried: state.StatusError},
		release: {retried: state.StatusError},
		rest:    {retried: state.StatusError},
	} {
		assert.Equal(t, state.Status{Value: want.retried, Message: "busy"}, failure(op, busy), op)
		assert.Equal(t, state.StatusError, failure(op, errUnknownProvider).Value, op)
		for _, cause := range stuck {
			cause = fmt.Errorf("calling: %w", cause)
			assert.Equal(t, state.Status{Value: cmp.Or(want.stuck, state.StatusError), Message: cause.Error()}, failure(op, cause), op)
		}
	}
}
