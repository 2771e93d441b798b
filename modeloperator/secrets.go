package modeloperator

import (
	"regexp"
	"slices"
	"sync"

	"github.com/chandler-go/chandler/internal/redact"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
)

// secrets are the ones that this process has handled lately. They are taken out
// of whatever State or the broker says, in case it repeats what it was given.
type secrets struct {
	mu     sync.Mutex
	recent []state.Secret // the latest last
}

const maxSecrets = 32

func (s *secrets) add(secrets ...state.Secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range secrets {
		if !secret.IsZero() {
			s.recent = append(slices.DeleteFunc(s.recent, func(old state.Secret) bool { return old == secret }), secret)
		}
	}
	s.recent = slices.Delete(s.recent, 0, max(len(s.recent)-maxSecrets, 0))
}

// configPassword finds a password of ours in a quoted agent.conf, which a broker
// may show before this process has read it.
var configPassword = regexp.MustCompile(`((?:api|old)password[:"\\ ]+)[A-Za-z0-9+/]{24}`)

func (s *secrets) scrub(text string) string {
	if text == "" {
		return ""
	}
	var revealed []string
	s.mu.Lock()
	for _, secret := range s.recent {
		revealed = append(revealed, secret.Reveal())
	}
	s.mu.Unlock()
	return configPassword.ReplaceAllString(redact.Text(text, revealed), "${1}"+redact.Marker)
}

// guard calls f, and returns its error or panic with no secret in the text.
func (s *secrets) guard(f func() error) error {
	err := safe.Call(f)
	if err == nil {
		return nil
	}
	return redact.WithText(err, s.scrub(err.Error()))
}
