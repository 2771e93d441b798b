package datadir

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/worker/backoff"
)

// loginDirectory has the files of the host's login API.
const loginDirectory = "login-api"

// pollInterval spaces the reads of something that another process will write.
const pollInterval = 200 * time.Millisecond

// MakeLoginDirectory creates the directory of the contact file and the CA.
func MakeLoginDirectory(dataDirectory string) error {
	return os.MkdirAll(filepath.Join(dataDirectory, loginDirectory), 0o700)
}

// Contact is the file that tells a host's owner how to call it. It outlasts the
// host, so that the next one knows the port; the token does not.
type Contact struct {
	Address netip.AddrPort `json:"address"`
	// CACert is empty until a replica has read the CA, which the first leader makes.
	CACert string `json:"caCert"`
	Token  string `json:"token"`
	// Dir is the data directory that it was written in, which differs in a copy.
	Dir string `json:"dir,omitempty"`
}

// ErrNotRunning is the kind of error of a command that finds no host.
const ErrNotRunning = errors.ConstError("the host is not running")

func contactPath(dataDirectory string) string {
	return filepath.Join(dataDirectory, loginDirectory, "contact.json")
}

// Write stores the contact in a data directory.
func (c Contact) Write(dataDirectory string) error {
	c.Dir = dataDirectory
	content, err := json.Marshal(c)
	if err != nil {
		return err
	}
	err = atomicfile.WriteAlone(contactPath(dataDirectory), content)
	if IsDiskFull(err) && overwrite(contactPath(dataDirectory), content) == nil {
		return nil
	}
	return err
}

// overwrite reuses the blocks of a file. A crash may leave it damaged.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return cmp.Or(err, file.Truncate(int64(len(content))), file.Close())
}

// ReadContact fails with ErrNotRunning if no host has used the directory.
func ReadContact(dataDirectory string) (c Contact, _ error) {
	content, err := os.ReadFile(contactPath(dataDirectory))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Contact{}, errors.WithType(fmt.Errorf("no host has used %s: give the host's own -model or -data", dataDirectory), ErrNotRunning)
	case err != nil:
		return Contact{}, err
	case json.Unmarshal(content, &c) != nil || !c.Address.IsValid():
		return Contact{}, fmt.Errorf("%s is damaged: restart the host", contactPath(dataDirectory))
	}
	return c, nil
}

// contactTimeout outlasts a failover.
const contactTimeout = 10 * time.Second

// WaitForContact waits for a replica that has just started to take calls.
func WaitForContact(ctx context.Context, dataDirectory string) (Contact, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	for {
		if c, err := ReadContact(dataDirectory); err != nil || c.CACert != "" {
			return c, err
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return Contact{}, fmt.Errorf("the replica of %s has no CA from the database yet: see that it is running, and try again once a replica leads", dataDirectory)
		}
	}
}

// IsFromOtherDirectory reports whether dataDirectory is a copy of the directory that the contact was written in.
func (c Contact) IsFromOtherDirectory(dataDirectory string) bool {
	_, err := os.Stat(c.Dir)
	return err == nil && !isSameFile(c.Dir, dataDirectory)
}
