package pgtest

import (
	"os"
	"os/exec"
	"syscall"
)

// nobody runs the programs for root, as they refuse to run as root.
const nobody = 65534

// confine also ends the program if this process dies without having done so.
func confine(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return nil
}

// handOver gives a file to the user that the programs run as.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}
