//go:build linux || darwin

package metadir

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/juju/errors"
)

// Program is a system program that a provider runs.
type Program struct {
	Name string
	// Package is what to install to get it.
	Package string
	// Env is added to this process's environment.
	Env []string
}

// find also looks where an ordinary PATH does not.
func (p Program) find() (string, error) {
	for _, dir := range []string{"", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, p.Name)); err == nil {
			return path, nil
		}
	}
	return "", errors.WithType(fmt.Errorf("program %s is not in PATH, /usr/sbin or /sbin: install %s", p.Name, p.Package), errors.NotSupported)
}

// Check returns a NotSupported error if the program is not installed.
func (p Program) Check() error {
	_, err := p.find()
	return err
}

// Run returns the program's output once it has ended. It is given file, unless
// that is nil, as descriptor 3.
func (p Program) Run(ctx context.Context, file *os.File, args ...string) (string, error) {
	path, err := p.find()
	if err != nil {
		return "", err
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(append(os.Environ(), "LC_ALL=C"), p.Env...), &complaints, time.Second
	if file != nil {
		cmd.ExtraFiles = []*os.File{file}
	}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", strings.Join(strings.Fields(p.Name+" "+complaints.String()), " "), cmp.Or(ctx.Err(), err))
	}
	return strings.TrimSpace(string(out)), nil
}

// Patiently calls try again, for a second or so, while it says busy, and returns
// its last error. Devices are held for a moment by udev, and by any child of this
// process between its fork and its exec.
func Patiently(ctx context.Context, try func() (busy bool, _ error)) error {
	for delay := time.Millisecond; ; delay *= 2 {
		busy, err := try()
		if !busy || delay > time.Second {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, ctx.Err())
		case <-time.After(delay):
		}
	}
}
