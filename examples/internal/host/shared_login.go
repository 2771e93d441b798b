package host

import (
	"context"
	"time"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// sharedLogin is an agent's last successful login, at whichever replica.
type sharedLogin struct {
	Generation       state.Generation `json:"generation"`
	PasswordRevision int64            `json:"passwordRevision"`
	At               time.Time        `json:"at"`
}

var storedLogin = datadir.StoredValue[sharedLogin]{Kind: "host-login"}

// confirms reports whether the login was to the record as it is, within a time.
func (l sharedLogin) confirms(record state.ModelOperator, within time.Duration) bool {
	return l.Generation == record.Generation && l.PasswordRevision == record.PasswordRevision && time.Since(l.At).Abs() < within
}

// shareLogin writes only as often as the other replicas need.
func shareLogin(ctx context.Context, s *store.Store, record state.ModelOperator) error {
	if last, err := storedLogin.Get(ctx, s); err != nil || last.confirms(record, loginValidity/3) {
		return err
	}
	return storedLogin.Put(ctx, s, sharedLogin{record.Generation, record.PasswordRevision, time.Now().UTC()})
}
