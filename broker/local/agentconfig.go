//go:build linux || darwin

package local

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const (
	// configPoll is how often a watch looks for an edit of the agent's file.
	configPoll = 500 * time.Millisecond
	// maxAgentConfig is more than a valid file has, so the rest need not be read.
	maxAgentConfig = 1 << 20
)

func (b *Broker) agentConfigPath() string {
	return filepath.Join(b.config.Dir, "agents", b.config.Model.Tag().String(), "agent.conf")
}

// WatchModelOperator names the model when the agent's status or its file changes.
func (b *Broker) WatchModelOperator(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	model := b.config.Model.Ref()
	return b.agentEvents.Watch(ctx, sink, func() []state.Ref {
		last, stored, _ := b.readAgentConfig() // The provisioner's own read reports a failure.
		polling.Go(func() { b.pollAgentConfig(ctx, last.Revision) })
		if _, running, _ := b.ModelOperator(ctx); running || stored {
			return []state.Ref{model}
		}
		return nil
	})
}

func (b *Broker) pollAgentConfig(ctx context.Context, revision string) {
	for ticks := time.Tick(configPoll); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if now, _, _ := b.readAgentConfig(); now.Revision != revision {
			revision = now.Revision
			b.agentEvents.Changed(b.config.Model.Ref())
		}
	}
}

// AgentConfig reads Dir/agents/<model tag>/agent.conf, the file that the agent reads.
func (b *Broker) AgentConfig(ctx context.Context) (_ broker.AgentConfig, found bool, _ error) {
	if err := b.usable(ctx); err != nil {
		return broker.AgentConfig{}, false, err
	}
	return b.readAgentConfig()
}

func (b *Broker) usable(ctx context.Context) error {
	if b.isDying() {
		return errStopped
	}
	return ctx.Err()
}

func (b *Broker) readAgentConfig() (config broker.AgentConfig, found bool, _ error) {
	// Without blocking, in case it is a pipe.
	file, err := os.OpenFile(b.agentConfigPath(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if os.IsNotExist(err) {
		return config, false, nil
	}
	if err != nil {
		return config, false, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return config, false, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxAgentConfig))
	if err != nil {
		return config, false, err
	}
	// Each write moves the time on, and the digest catches an edit that keeps it.
	sum := sha256.Sum256(data)
	config.Data, config.Revision = state.NewSecret(string(data)), fmt.Sprintf("%d-%x", info.ModTime().UnixNano(), sum[:8])
	return config, true, nil
}

// StoreAgentConfig replaces the agent's file atomically, with mode 0600.
func (b *Broker) StoreAgentConfig(ctx context.Context, config broker.AgentConfig) error {
	b.agentFile.Lock()
	defer b.agentFile.Unlock()
	have, _, err := b.AgentConfig(ctx)
	path := b.agentConfigPath()
	switch {
	case err != nil:
		return err
	case have.Revision != config.Revision:
		return fmt.Errorf("%s: %w", path, broker.ErrConflict)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := atomicfile.WriteAlone(path, []byte(config.Data.Reveal())); err != nil {
		return err
	}
	// The kernel's own stamp is too coarse to tell two quick writes apart.
	if err := os.Chtimes(path, time.Time{}, time.Now()); err != nil {
		return err
	}
	b.agentEvents.Changed(b.config.Model.Ref())
	return nil
}

func (b *Broker) removeAgentConfig() error {
	b.agentFile.Lock()
	defer b.agentFile.Unlock()
	if err := os.RemoveAll(filepath.Dir(b.agentConfigPath())); err != nil {
		return errors.Annotate(err, "removing the agent's configuration")
	}
	return nil
}
