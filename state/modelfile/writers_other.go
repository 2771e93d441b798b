//go:build !linux

package modelfile

import (
	"context"
	"os/exec"
	"strings"
	"time"
)

// findWriter asks lsof, which macOS has, about the processes that this one may inspect.
func findWriter(path string) (p process, found bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	lsof := exec.CommandContext(ctx, "lsof", "-w", "-F", "pca", "--", path)
	lsof.WaitDelay = time.Second
	out, _ := lsof.Output() // It also fails if it finds nothing.
	for line := range strings.Lines(string(out)) {
		switch text := strings.TrimSpace(line[1:]); line[0] {
		case 'p':
			p.id = text
		case 'c':
			p.name = text
		case 'a':
			if text == "w" || text == "u" {
				return p, true
			}
		}
	}
	return process{}, false
}

// fileEvents knows of no writes here.
type fileEvents struct{}

func (*fileEvents) poll(string)          {}
func (*fileEvents) unclosed() bool       { return false }
func (*fileEvents) observedWrite() bool  { return false }
func (*fileEvents) observedRename() bool { return false }
func (*fileEvents) close()               {}
