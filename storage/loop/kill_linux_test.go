package loop_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/loop"
)

// attachVariable makes the test binary a host that makes one attachment.
const attachVariable = "CHANDLER_TEST_ATTACH"

type attachJob struct {
	Config     loop.Config
	Attachment storage.Attachment
}

func runAttachJob(text string) error {
	var job attachJob
	if err := json.Unmarshal([]byte(text), &job); err != nil {
		return err
	}
	provider, err := loop.New(job.Config)
	if err == nil {
		_, err = provider.Volumes.Attach(context.Background(), job.Attachment)
	}
	return err
}

func TestLosetupOfAKilledHostCannotLandAfterADetach(t *testing.T) {
	r, bin := newRig(t), t.TempDir()
	a := r.volume()
	began, ended := filepath.Join(bin, "began"), filepath.Join(bin, "ended")
	script := fmt.Sprintf("#!/bin/sh\n: >%q\nsleep 0.5\nPATH=%q:/sbin losetup \"$@\" >%q\n", began, os.Getenv("PATH"), ended)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "losetup"), []byte(script), 0o700))
	job, err := json.Marshal(attachJob{loop.Config{Model: r.model, Dir: r.dir}, a})
	require.NoError(t, err)
	host := exec.CommandContext(t.Context(), "/proc/self/exe")
	host.Env = append(os.Environ(), attachVariable+"="+string(job), "PATH="+bin+":"+os.Getenv("PATH"))
	require.NoError(t, host.Start())
	require.Eventually(t, func() bool { _, err := os.Stat(began); return err == nil }, patience, poll)
	require.NoError(t, host.Process.Kill())
	require.Error(t, host.Wait())

	r.detach(a)
	device, err := os.ReadFile(ended)
	require.NoError(t, err, "the detach did not wait")
	require.NotEmpty(t, device)
	require.Empty(t, r.devices())
}
