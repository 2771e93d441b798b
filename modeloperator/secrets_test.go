package modeloperator_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

// printed returns values in every way that a host might print them.
func printed(values ...any) string {
	var out strings.Builder
	for _, value := range values {
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q\n", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	return out.String()
}

// transcript collects text that may be written from any goroutine.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (r *rig) listen() *transcript {
	said := &transcript{}
	r.config.Logger = slog.New(slog.NewTextHandler(said, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return said
}

// secretsNow returns the pull password and the stored passwords.
func (r *rig) secretsNow() []string {
	secrets := []string{r.info.Pull.Password.Reveal()}
	if config, err := agentconf.Parse([]byte(r.storedText())); err == nil {
		for _, password := range []state.Secret{config.APIPassword, config.OldPassword} {
			if !password.IsZero() {
				secrets = append(secrets, password.Reveal())
			}
		}
	}
	return secrets
}

// Runs of these characters come through any quoting or escaping as they are.
var plainRun = regexp.MustCompile(`[A-Za-z0-9]{8,}`)

func requireHidden(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		for _, part := range append(plainRun.FindAllString(secret, -1), secret) {
			require.NotContains(t, text, part)
		}
	}
}

func TestNothingThatHoldsASecretPrintsIt(t *testing.T) {
	inBubble(t, func(r *rig) {
		said := r.listen()
		h := r.start()
		r.failing(addPassword)
		r.rotate()
		secrets := r.secretsNow()
		require.Len(r.T, secrets, 3)

		agent, failing := r.Cloud.InspectAgent(), h.Report()
		// fmt reads fields without their locks, so every goroutine must have returned.
		r.stop(h)
		synctest.Wait()
		text := printed(r.config, r.info, r.record(), r.record().Info, r.stored(), new(r.stored()), failing,
			agent, agent.Deployment, *agent.Deployment, agent.Stored, h.Provisioner, r.Cloud, r.Store)
		require.Contains(r.T, text, "[redacted]")

		h = r.start()
		r.repair()
		r.storeText(strings.Replace(r.storedText(), "oldpassword: ", "oldpassword: [", 1))
		secrets = append(secrets, r.requireSettled().Reveal())
		require.Contains(r.T, said.String(), "anew")
		requireHidden(r.T, text+said.String()+printed(r.record(), h.Report()), secrets...)
	})
}

// echo repeats secrets as clients and servers do: plain, quoted and escaped.
func echo(secrets []string) string {
	text := "echo"
	for _, secret := range secrets {
		asJSON, _ := json.Marshal(secret)
		text += fmt.Sprintf(" %s %[1]q %s %s", secret, asJSON, url.QueryEscape(secret))
	}
	return text
}

func TestSecretsThatStateOrTheBrokerRepeatAreTakenOut(t *testing.T) {
	for _, kind := range []call{readModel, readConfig, storeConfig, checkPassword, addPassword, ensureAgent, readAgent, keepOnly, report, watchAgent, deleteAgent, liftHold} {
		for _, panics := range []bool{false, true} {
			subtest(t, fmt.Sprint(kind, " panics ", panics), func(r *rig) {
				said := r.listen()
				h := r.start()
				secrets := r.secretsNow()
				r.intercept(func(c call, effect func() error) error {
					if c != kind {
						return effect()
					}
					if c == storeConfig {
						_ = effect() // The new password is there to be repeated.
					}
					secrets = append(secrets, r.secretsNow()...)
					err := errors.New(echo(r.secretsNow()))
					if panics {
						panic(err)
					}
					return err
				})

				r.Do(r.Cloud.DropWatches)
				r.rotate()
				r.Pass(2 * retry)
				text := printed(r.record(), h.Report())
				r.removeModel()
				text += printed(h.Report())
				r.stop(h)
				require.Contains(r.T, said.String(), "echo [redacted]")
				requireHidden(r.T, text+said.String(), secrets...)
			})
		}
	}
}

func TestSecretsInTheAgentsStatusAreTakenOut(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		secrets := r.secretsNow()
		// The long message is cut in the middle of where the password was.
		for _, message := range []string{echo(secrets), strings.Repeat(".", 2025) + secrets[1]} {
			r.Must(r.Cloud.SetAgentStatus(state.Status{Value: state.StatusError, Message: message, Data: map[string]string{"log": echo(secrets)}}))
			r.requireStatus(state.StatusError, "[redacted]")
			requireHidden(r.T, printed(r.record()), secrets...)
		}
	})
}

func TestSecretsInsideBase64AreTakenOut(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.start()
		for _, secret := range r.secretsNow() {
			for _, before := range []string{"", "a:", "ab:", "abc:"} {
				encoded := base64.StdEncoding.EncodeToString([]byte(before + secret + "\n"))
				r.Must(r.Cloud.SetAgentStatus(state.Status{Value: state.StatusError, Message: encoded}))
				r.requireStatus(state.StatusError, "[redacted]")
				require.Less(r.T, len(r.record().Report.Status.Message), len(before)+20)
			}
		}
	})
}

func TestPasswordInAQuotedConfigurationIsTakenOutBeforeItIsKnown(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.stop(r.start())
		said, line := r.listen(), regexp.MustCompile(`oldpassword: .*\n`).FindString(r.storedText())
		r.intercept(func(c call, effect func() error) error {
			if c == readConfig {
				return fmt.Errorf("cannot decode %s or %[1]q", line)
			}
			return effect()
		})
		h := r.start()
		r.requireStatus(state.StatusError, "cannot decode")
		requireHidden(r.T, said.String()+printed(r.record(), h.Report()), r.secretsNow()...)
	})
}
