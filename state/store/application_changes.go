package store

import (
	"context"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// ApplicationCursor is the moment of one call of [Store.ListApplicationChanges]. It needs no
// closing. The zero value lists every application, as does the cursor of another store.
type ApplicationCursor struct {
	log      *rules.StatusLog
	position uint64
}

// ApplicationChanges is the result of [Store.ListApplicationChanges].
type ApplicationChanges struct {
	// Changed has, in no order, each application whose status may have changed.
	Changed []ApplicationStatus
	// Deleted has the UIDs of the applications whose records have gone.
	Deleted []state.UID
	// IsComplete says that Changed has every application, and that Deleted is omitted. The caller
	// must forget the applications that Changed lacks.
	IsComplete bool
	// Next is the cursor for the next call.
	Next ApplicationCursor
}

// ListApplicationChanges reads, at one moment, the applications that have changed since the call
// that returned cursor. Its cost follows the changes and not the size of the model, so use it to
// keep a summary that is polled. After very many changes, the result is a complete listing.
func (s *Store) ListApplicationChanges(ctx context.Context, cursor ApplicationCursor) (changes ApplicationChanges, err error) {
	err = s.session.Read(ctx, func() {
		log := &getApps(s).StatusLog
		uids, next, isValid := log.Read(cursor.position)
		changes.Next, changes.IsComplete = ApplicationCursor{log, next}, !isValid || cursor.log != log
		if changes.IsComplete {
			changes.Changed = make([]ApplicationStatus, 0, getApps(s).Len())
			for _, app := range getApps(s).All() {
				changes.Changed = append(changes.Changed, s.getStatus(app))
			}
			return
		}
		isListed := map[state.UID]bool{}
		for _, uid := range uids {
			switch app := getApps(s).Get(uid); {
			case isListed[uid]:
			case app == nil:
				changes.Deleted = append(changes.Deleted, uid)
			default:
				changes.Changed = append(changes.Changed, s.getStatus(app))
			}
			isListed[uid] = true
		}
	})
	return changes, err
}
