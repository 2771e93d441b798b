package datadir

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

// storedCA is the content of ca.pem, for replicas and backups.
var storedCA = StoredValue[state.Secret]{"host-ca"}

// CAPath returns the path of the CA in a directory that has a state file.
func CAPath(dataDirectory string) string {
	return filepath.Join(dataDirectory, loginDirectory, "ca.pem")
}

// exportCA puts the directory's CA, if it has one, in State.
func exportCA(ctx context.Context, dir string, to *store.Store) error {
	content, err := os.ReadFile(CAPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := agenttls.ParseAuthority(content); err != nil {
		return errors.Annotate(err, CAPath(dir))
	}
	return storedCA.Put(ctx, to, state.NewSecret(string(content)))
}

// importCA puts State's CA, if it has one, in the directory.
func importCA(ctx context.Context, from *store.Store, dir string) error {
	ca, err := storedCA.Get(ctx, from)
	if err != nil || ca.Reveal() == "" {
		return err
	}
	if err := MakeLoginDirectory(dir); err != nil {
		return err
	}
	return atomicfile.WriteAlone(CAPath(dir), []byte(ca.Reveal()))
}

// EnsureCA returns the CA in the store, and creates it if necessary. Only the leader calls
// it, so that two replicas never create one each.
func EnsureCA(ctx context.Context, dir string, term *store.Store) (*agenttls.Authority, error) {
	ca, err := storedCA.Get(ctx, term)
	if err != nil {
		return nil, err
	}
	content := []byte(ca.Reveal())
	if len(content) == 0 {
		// The directory may have served a state file, whose agent trusts its CA.
		if content, err = os.ReadFile(CAPath(dir)); errors.Is(err, fs.ErrNotExist) {
			content, err = agenttls.NewAuthorityPEM()
		}
		if err != nil {
			return nil, err
		}
	}
	authority, err := agenttls.ParseAuthority(content)
	if err != nil {
		return nil, errors.Annotate(err, "the host's CA")
	}
	return authority, storedCA.Put(ctx, term, state.NewSecret(string(content)))
}

// WaitForCA waits, through any outage, until a leader has made the CA.
func WaitForCA(ctx context.Context, s *store.Store) (*agenttls.Authority, error) {
	for {
		if ca, err := storedCA.Get(ctx, s); err == nil && ca.Reveal() != "" {
			authority, err := agenttls.ParseAuthority([]byte(ca.Reveal()))
			return authority, errors.Annotate(err, "the CA in the database")
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return nil, ctx.Err()
		}
	}
}
