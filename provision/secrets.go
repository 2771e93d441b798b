package provision

import (
	"github.com/chandler-go/chandler/internal/redact"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/valuecodec"
)

// This file keeps a record's secrets out of its status, the log and the worker's report.

// redactError keeps the kinds and marks of err. It returns nil for nil.
func (p *Pass[S, O]) redactError(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if redacted := redact.Text(text, p.listSecrets()); redacted != text {
		return redact.WithText(err, redacted)
	}
	return err
}

// redactStatus does not modify the Data of status.
func (p *Pass[S, O]) redactStatus(status state.Status) state.Status {
	if p.engine.trustsText || status.Message == "" && len(status.Data) == 0 {
		return status
	}
	secrets := p.listSecrets()
	status = status.Clone()
	status.Message = redact.Text(status.Message, secrets)
	for key, value := range status.Data {
		status.Data[key] = redact.Text(value, secrets)
	}
	return status
}

// listSecrets returns the text of each state.Secret in the record, and in the pass's outputs.
func (p *Pass[S, O]) listSecrets() (revealed []string) {
	for _, secret := range valuecodec.ListSecrets([]any{p.Spec, p.Needs, p.Observed, p.SecretEnv, p.Report.Observed, p.Report.SecretEnv}) {
		revealed = append(revealed, secret.Reveal())
	}
	return revealed
}
