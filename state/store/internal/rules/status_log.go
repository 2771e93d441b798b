package rules

import (
	"sync/atomic"

	"github.com/chandler-go/chandler/state"
)

// StatusLog lists the records whose status may have changed, in order. It records nothing before
// its first read, and nothing from an overflow until the next read.
type StatusLog struct {
	isEnabled atomic.Bool
	// start is the position of the first element of uids.
	start uint64
	uids  []state.UID
}

// add runs in a hook. The log overflows when reading it would cost more than reading all
// rowCount records.
func (l *StatusLog) add(uid state.UID, rowCount int) {
	const minCapacity = 1024
	switch {
	case !l.isEnabled.Load():
	case len(l.uids) < max(minCapacity, 4*rowCount):
		l.uids = append(l.uids, uid)
	default:
		l.start, l.uids = l.start+uint64(len(l.uids))+1, nil
		l.isEnabled.Store(false)
	}
}

// Read returns the entries from position on, and the position of the next one. isValid is false if
// the log has overflowed since it returned position. Call it inside a read, and do not modify uids.
func (l *StatusLog) Read(position uint64) (uids []state.UID, next uint64, isValid bool) {
	l.isEnabled.Store(true)
	if next = l.start + uint64(len(l.uids)); position < l.start || position > next {
		return nil, next, false
	}
	return l.uids[position-l.start:], next, true
}
