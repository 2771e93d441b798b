//go:build !linux

package pgtest

import (
	"errors"
	"os"
	"os/exec"
)

func confine(*exec.Cmd) error {
	if os.Geteuid() == 0 {
		return errors.New("PostgreSQL does not run as root")
	}
	return nil
}

func handOver(string) error { return nil }
