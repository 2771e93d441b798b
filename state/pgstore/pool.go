package pgstore

import (
	"context"
	"sync/atomic"
	"time"
)

// pool has a fixed number of links, each of which connects when it is first used. Callers get
// them in the order of their requests, and a model uses one at a time, so a busy model takes
// turns with the others.
type pool struct {
	// models has the idle links for models' calls, and control the one for the poll and the
	// heartbeat. In a pool of one link they are the same channel.
	models, control chan *link
	// lockWaiters limits the links that wait long for models' locks.
	lockWaiters chan struct{}
	// controlLink is in constant use, so it is the first to notice an outage.
	controlLink *link
	size        int
}

// endpoint is what the links of a pool share.
type endpoint struct {
	url            connectionString
	config         DatabaseConfig
	silenceTimeout time.Duration
	// searchPath is the quoted name of the tables' schema. It is set once, before any concurrent use.
	searchPath []byte
	// hostIndex is where connect starts in the URL's host list.
	hostIndex atomic.Int64
}

func newPool(shared *endpoint, size int) *pool {
	p := &pool{models: make(chan *link, size), lockWaiters: make(chan struct{}, max((size-1)/2, 1)), controlLink: newLink(shared), size: size}
	p.control = p.models
	if size > 1 {
		p.control = make(chan *link, 1)
	}
	p.control <- p.controlLink
	for range size - 1 {
		p.models <- newLink(shared)
	}
	return p
}

// acquire takes a link from idle, to which the caller must return it.
func (p *pool) acquire(ctx context.Context, idle chan *link) (*link, error) {
	select {
	case l := <-idle:
		// Another link has left this one's host, which may be silent or no longer the primary.
		if l.conn != nil && l.connectedIndex != l.hostIndex.Load() {
			l.drop()
		}
		return l, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// run makes a call that does no harm if it runs twice.
func (p *pool) run(ctx context.Context, idle chan *link, call func(*link) error) error {
	l, err := p.acquire(ctx, idle)
	if err != nil {
		return err
	}
	defer func() { idle <- l }()
	return l.repeatable(ctx, func() error { return call(l) })
}

// close waits for the links that are in use, and makes every later call fail.
func (p *pool) close() {
	for index := range p.size {
		idle := p.models
		if index == 0 {
			idle = p.control
		}
		l := <-idle
		defer func() { idle <- l }()
		l.close()
		l.isClosed = true
	}
}
