package modelsync

import (
	"context"
	"slices"

	"github.com/chandler-go/chandler/state/internal/kinds"
	"github.com/chandler-go/chandler/state/store"
)

// maxVersions bounds a history, and a replica's pending edits.
const maxVersions = 64

// version is a model file that a leader has applied. Serial numbers start at 1.
type version struct {
	Serial int64  `json:"serial"`
	Digest digest `json:"digest"`
	// Unfinished says that a leader began to apply the version, and may not have written
	// its applications. Any leader that has the same file finishes it.
	Unfinished bool `json:"unfinished,omitempty"`
}

// history has the latest versions, oldest first. It is stored as a resource with no owner
// and no hold, so every replica and backup has it, and no removal waits for it.
type history []version

const historyResourceName = "host"

func readHistory(ctx context.Context, records *store.Store) (history, error) {
	table, err := store.Resources[history, struct{}](records, kinds.ModelFileHistory)
	if err != nil {
		return nil, err
	}
	ref, found, err := table.Find(ctx, historyResourceName)
	if !found {
		return nil, err
	}
	record, _, err := table.Get(ctx, ref)
	return record.Spec, err
}

func writeHistory(ctx context.Context, records *store.Store, h history) error {
	table, err := store.Resources[history, struct{}](records, kinds.ModelFileHistory)
	if err == nil {
		_, err = table.Put(ctx, store.Resource[history]{Name: historyResourceName, Spec: h})
	}
	return err
}

// latest returns zero for an empty history.
func (h history) latest() version {
	if len(h) == 0 {
		return version{}
	}
	return h[len(h)-1]
}

// isUnfinished reports whether content is the latest version, and that is unfinished.
func (h history) isUnfinished(content digest) bool {
	return h.latest().Unfinished && h.latest().Digest == content
}

// withoutUnfinished returns the history without an unfinished attempt to apply content.
func (h history) withoutUnfinished(content digest) history {
	if h.isUnfinished(content) {
		return h[:len(h)-1]
	}
	return h
}

// withVersion returns the history with v added under the next serial number.
func (h history) withVersion(v version) history {
	v.Serial = h.latest().Serial + 1
	return appendBounded(h, v)
}

// appendBounded returns a new slice with the last maxVersions of list and item.
func appendBounded[S ~[]E, E any](list S, item E) S {
	return append(slices.Clip(list[max(0, len(list)+1-maxVersions):]), item)
}
