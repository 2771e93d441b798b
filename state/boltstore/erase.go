package boltstore

import (
	"bytes"
	"cmp"
	"context"

	bolt "go.etcd.io/bbolt"
)

// eraseStep bounds the memory and the room that erasing takes.
const eraseStep = 4 << 20

// erase leaves only the current records in the file, so that a copy of it has no
// secret that was changed or removed.
func (b *fileBackend) erase() error {
	if err := b.compact(eraseStep); err != nil {
		return err
	}
	page := make([]byte, pageSize)
	err := b.eachUnusedPage(func(offset, size int64) error {
		if _, err := b.file.ReadAt(page[:size], offset); err != nil || bytes.Equal(page[:size], zeros[:size]) {
			return err
		}
		return b.zeroPage(offset, size)
	})
	return cmp.Or(err, b.db.Sync())
}

// compact drops every segment that the log has, about step bytes in each commit,
// and appends their live records. The revision stays.
func (b *fileBackend) compact(step int64) error {
	for end := b.head.Next; b.head.First < end; {
		err := b.apply(0, func(tx *bolt.Tx, e *edit) error {
			for budget := step; budget > 0 && e.head.First < end; {
				dropped, err := b.dropOldest(tx, e)
				if err != nil {
					return err
				}
				budget -= dropped
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	b.compactedAt = b.head.Revision
	return nil
}

// eachUnusedPage visits, in order, all of the file that the last commit does not
// need. It gives at most pageSize bytes at a time.
func (b *fileBackend) eachUnusedPage(visit func(offset, size int64) error) error {
	info, err := b.file.Stat()
	if err != nil {
		return err
	}
	m, err := newestMeta(b.file, info.Size())
	if err != nil {
		return err
	}
	used, err := checkPages(b.file, m)
	if err != nil {
		return err
	}
	// Another program may have written the file with pages of another size.
	boltPage := int64(m.PageSize)
	for offset := 2 * boltPage; offset < info.Size(); {
		id := offset / boltPage
		end := min(offset+pageSize, (id+1)*boltPage, info.Size())
		if id >= int64(len(used)) || !used[id] {
			if err := visit(offset, end-offset); err != nil {
				return err
			}
		}
		offset = end
	}
	return nil
}

func (b *fileBackend) zeroPage(offset, size int64) error {
	_, err := b.file.WriteAt(zeros[:size], offset)
	return err
}

// CheckErase implements backend.Eraser.
func (b *fileBackend) CheckErase(context.Context) error { return b.checkWritable(b.head.Revision) }

// Erase implements backend.Eraser.
func (b *fileBackend) Erase(context.Context) error { return b.erase() }
