package host

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/modelagent"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
)

const (
	maxLoginSize = 64 << 10
	// loginValidity is how long an agent counts as logged in after its last login.
	loginValidity = 12 * modelagent.LoginInterval
)

// logins are those of this process.
type logins struct {
	mu sync.Mutex
	loginRecord
}

type loginRecord struct {
	successCount, failureCount int
	// These are of the last login by an agent that had the addresses of its time.
	at        time.Time
	password  state.Secret
	addresses []string
}

func (l *logins) update(change func(*loginRecord)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.loginRecord)
}

func (l *logins) read() loginRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loginRecord
}

// loginCall is what a client sent. Any part may be a misplaced password, so none is logged.
type loginCall struct {
	login.Request
	user     string
	password state.Secret
}

const errRefused = errors.ConstError("wrong tag or password")

func (op *operator) serveLogin(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	c := loginCall{user: user, password: state.NewSecret(password)}
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginSize)).Decode(&c.Request) != nil {
		http.Error(w, "the body must be a JSON object of at most 64KiB", http.StatusBadRequest)
		return
	}
	switch text, err := op.onLogin(r.Context(), c); {
	case err == nil:
		op.logger.Debug("answered", "route", login.Login, "from", r.RemoteAddr)
		fmt.Fprintln(w, text)
	case errors.Is(err, errRefused):
		op.logger.Warn("refused", "route", login.Login, "from", r.RemoteAddr)
		http.Error(w, err.Error(), http.StatusUnauthorized)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (op *operator) onLogin(ctx context.Context, c loginCall) (string, error) {
	// The record comes first, so that a login never confirms later passwords.
	record, _, err := op.records.ModelOperator().ModelOperator(ctx)
	if err != nil {
		return "", err
	}
	accepted, err := op.records.ModelOperator().CheckPassword(ctx, c.password)
	if err != nil && !errors.Is(err, errors.NotValid) {
		return "", err
	}
	if !accepted || c.user != op.records.Model().Tag().String() {
		op.logins.update(func(l *loginRecord) { l.failureCount++ })
		return "", errRefused
	}
	current := slices.Equal(c.Addresses, getAdvertised(record))
	if current && op.shared {
		if err := shareLogin(ctx, op.records, record); err != nil {
			op.logger.Warn("the other replicas will not know of this login", "error", err)
		}
	}
	op.logins.update(func(l *loginRecord) {
		l.successCount++
		if current {
			l.at, l.password, l.addresses = time.Now(), c.password, c.Addresses
		}
	})
	return "ok", nil
}

func getAdvertised(record state.ModelOperator) []string {
	if record.Info == nil {
		return []string{}
	}
	return record.Info.APIAddresses
}
