//go:build linux || darwin

package metadir

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// mostOutput is how much of the end of a program's output an error quotes.
const mostOutput = 400

// RunDetached runs a program that must not be stopped halfway. It goes on if ctx ends,
// or if this process or its group is killed, and keeps lock open until it has ended.
// It writes to output, an empty file, since a pipe with no reader would kill it.
func (p Program) RunDetached(ctx context.Context, lock, output *os.File, args ...string) error {
	path, err := p.find()
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), path, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(append(os.Environ(), "LC_ALL=C"), p.Env...), output, output
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{lock}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%s: %w", p.Name, err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-ctx.Done():
		return fmt.Errorf("%s is left to finish: %w", p.Name, ctx.Err())
	case err = <-ended:
	}
	if err != nil {
		return fmt.Errorf("%s: %w", strings.TrimSpace(p.Name+" "+ReadTail(output)), err)
	}
	return nil
}

// ReadTail returns the end of a program's output, on one line.
func ReadTail(file *os.File) string {
	size, _ := file.Seek(0, io.SeekEnd)
	data := make([]byte, min(size, mostOutput))
	n, _ := file.ReadAt(data, size-int64(len(data)))
	return strings.Join(strings.Fields(strings.ToValidUTF8(string(data[:n]), "")), " ")
}
