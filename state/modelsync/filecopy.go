package modelsync

import "slices"

// fileCopy is what a replica knows of its own model file. It distinguishes an edit from
// a stale copy.
type fileCopy struct {
	// Seen is the last valid content.
	Seen digest `json:"seen"`
	// ReachedSerial is the last version that the file has equalled. A change to a later
	// version is a late copy, and a change to an earlier one is an edit.
	ReachedSerial int64 `json:"reached"`
	// KnownSerial is the latest version that the replica has read from the history.
	KnownSerial int64 `json:"heard"`
	// Edits are the changes that no leader has applied or superseded. The last is Seen.
	Edits []digest `json:"edits,omitempty"`
	// Base is the content before the first of Edits.
	Base digest `json:"base,omitempty"`
}

// newFileCopy records no edit, because the age of a file that is seen for the first time
// is unknown.
func newFileCopy(content digest, applied history) fileCopy {
	c := fileCopy{Seen: content, ReachedSerial: applied.latest().Serial, KnownSerial: applied.latest().Serial}
	for _, v := range applied {
		if v.Digest == content {
			c.ReachedSerial = v.Serial
		}
	}
	return c
}

// withHistory accounts for the versions that leaders have applied since the last call.
func (c fileCopy) withHistory(applied history) fileCopy {
	for _, v := range applied {
		if v.Serial <= c.KnownSerial {
			continue
		}
		if i := slices.Index(c.Edits, v.Digest); i >= 0 {
			c.Edits, c.Base, c.ReachedSerial = c.Edits[i+1:], v.Digest, v.Serial
		} else {
			c.Edits = nil // The leader applied a newer edit.
		}
	}
	// A restored database has a shorter history.
	c.KnownSerial = applied.latest().Serial
	if c.ReachedSerial > c.KnownSerial || c.Seen == applied.latest().Digest {
		c.ReachedSerial = c.KnownSerial
	}
	return c
}

// withContent accounts for the file's present content. Call withHistory first.
func (c fileCopy) withContent(content digest, applied history) fileCopy {
	if content == c.Seen {
		return c
	}
	if len(c.Edits) == 0 || c.Seen == applied.latest().Digest {
		c.Base = c.Seen
	}
	c.Seen = content
	switch i := slices.IndexFunc(applied, func(v version) bool { return v.Serial > c.ReachedSerial && v.Digest == content }); {
	case i >= 0:
		c.Edits, c.ReachedSerial = nil, applied[i].Serial
	case content == c.Base:
		c.Edits = nil // Reverting edits that were never applied does not make a stale copy current.
	default:
		c.Edits = appendBounded(c.Edits, content)
	}
	return c
}

// hasPendingEdit reports whether the file has an edit that a leader should apply.
func (c fileCopy) hasPendingEdit(applied history) bool {
	return len(c.Edits) > 0 && c.Seen != applied.latest().Digest || applied.isUnfinished(c.Seen)
}
