package db

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/jsonparse"
	"github.com/chandler-go/chandler/internal/shrink"
)

// For small rows, a shared backend's cost is mostly for each record, and not for each byte. Rows that
// one commit adds usually change together too, so they share a record, which is called a pack.
//
// The ID of a pack is the IDs of its rows, and its value is a JSON array of their values, with null
// for a row that has been deleted. A change to one row rewrites its pack. Each row is therefore
// stored exactly once, and no earlier version of it remains.

const (
	maxPackLength = 8
	// maxPackSize bounds the bytes that a change to one row writes. The rows of a pack that
	// outgrows it get a record each.
	maxPackSize     = 7 << 10
	packIDSeparator = " "
)

// packer converts between the records of one table's rows and those that a backend stores.
type packer struct {
	rowKind, packKind backend.Kind
	// encodeRow returns the value of a committed row, or nil if there is none.
	encodeRow func(id string) ([]byte, error)
	// packIDs has the pack of each committed row that is in one.
	packIDs shrink.Map[string, string]
	// moves are the changes to packIDs that belong to the table's unpublished changes.
	moves []move
}

// move has an empty packID for a row that leaves its pack.
type move struct{ rowID, packID string }

func (p *packer) publishMoves() {
	for _, m := range p.moves {
		if m.packID == "" {
			p.packIDs.Delete(m.rowID)
		} else {
			p.packIDs.Set(m.rowID, m.packID)
		}
	}
}

// pack returns the records to commit for the changed rows. isNew reports whether a row is added.
func (p *packer) pack(rows []backend.Record, isNew func(index int) bool) (stored []backend.Record, _ error) {
	var added []backend.Record
	var changedPackIDs []string
	changedValues, isListed := map[string][]byte{}, map[string]bool{}
	for i, row := range rows {
		if isNew(i) {
			added = append(added, row)
		} else if packID := p.packIDs.Get(row.ID); packID == "" {
			stored = append(stored, row)
		} else if changedValues[row.ID] = row.Value; !isListed[packID] {
			isListed[packID], changedPackIDs = true, append(changedPackIDs, packID)
		}
	}
	for members := range slices.Chunk(added, maxPackLength) {
		stored = p.appendNewPack(stored, members)
	}
	for _, packID := range changedPackIDs {
		members, err := p.listMembers(packID, changedValues)
		if err != nil {
			return nil, err
		}
		stored = p.appendChangedPack(stored, packID, members)
	}
	return stored, nil
}

func (p *packer) appendNewPack(stored, members []backend.Record) []backend.Record {
	if len(members) == 1 || measureValues(members) > maxPackSize {
		return append(stored, members...)
	}
	ids := make([]string, len(members))
	for i, member := range members {
		ids[i] = member.ID
	}
	packID := strings.Join(ids, packIDSeparator)
	for _, id := range ids {
		p.moves = append(p.moves, move{id, packID})
	}
	return append(stored, backend.Record{Kind: p.packKind, ID: packID, Value: joinValues(members)})
}

// listMembers returns a record for each ID in packID. Its value is nil if the pack no longer has the row.
func (p *packer) listMembers(packID string, changedValues map[string][]byte) (members []backend.Record, err error) {
	members = make([]backend.Record, 0, maxPackLength)
	for id := range strings.SplitSeq(packID, packIDSeparator) {
		value, isChanged := changedValues[id]
		switch {
		case p.packIDs.Get(id) != packID:
			value = nil
		case !isChanged:
			if value, err = p.encodeRow(id); err != nil {
				return nil, err
			}
		case value == nil:
			p.moves = append(p.moves, move{rowID: id})
		}
		members = append(members, backend.Record{Kind: p.rowKind, ID: id, Value: value})
	}
	return members, nil
}

// appendChangedPack deletes a pack that is empty or too large.
func (p *packer) appendChangedPack(stored []backend.Record, packID string, members []backend.Record) []backend.Record {
	if size := measureValues(members); size > 0 && size <= maxPackSize {
		return append(stored, backend.Record{Kind: p.packKind, ID: packID, Value: joinValues(members)})
	}
	for _, member := range members {
		if member.Value != nil {
			stored, p.moves = append(stored, member), append(p.moves, move{rowID: member.ID})
		}
	}
	return append(stored, backend.Record{Kind: p.packKind, ID: packID})
}

func measureValues(members []backend.Record) (size int) {
	for _, member := range members {
		size += len(member.Value)
	}
	return size
}

func joinValues(members []backend.Record) []byte {
	const null = "null"
	array := append(make([]byte, 0, measureValues(members)+len(members)*(len(null)+1)+1), '[')
	for _, member := range members {
		if member.Value == nil {
			array = append(array, null...)
		}
		array = append(append(array, member.Value...), ',')
	}
	array[len(array)-1] = ']'
	return array
}

// unpack replaces this table's packs in update by the records of the rows that have changed.
func (p *packer) unpack(update backend.Update) ([]backend.Record, error) {
	getPackID := p.packIDs.Get
	if update.Whole {
		getPackID = func(string) string { return "" }
		for id := range p.packIDs.All() {
			p.moves = append(p.moves, move{rowID: id})
		}
	}
	if !slices.ContainsFunc(update.Records, func(r backend.Record) bool { return r.Kind == p.packKind }) {
		return update.Records, nil
	}
	var packs, unpacked []backend.Record
	hasOwnRecord := map[string]bool{}
	for _, r := range update.Records {
		if r.Kind == p.packKind {
			packs = append(packs, r)
		} else if unpacked = append(unpacked, r); r.Kind == p.rowKind && !update.Whole {
			hasOwnRecord[r.ID] = true
		}
	}
	var departed, packed []backend.Record
	var arrivals []move
	for _, r := range packs {
		members, err := p.splitPack(r)
		if err != nil {
			return nil, NewCorruptError(r.Kind, r.ID, err)
		}
		for _, member := range members {
			switch wasMember := getPackID(member.ID) == r.ID; {
			case member.Value == nil && wasMember:
				departed, p.moves = append(departed, member), append(p.moves, move{rowID: member.ID})
			case member.Value == nil:
			case !wasMember:
				packed, arrivals = append(packed, member), append(arrivals, move{member.ID, r.ID})
			case hasOwnRecord[member.ID] || !p.isUnchanged(member):
				packed = append(packed, member)
			}
		}
	}
	// A row may have moved between records, so its deletion from one must precede the other.
	p.moves = append(p.moves, arrivals...)
	return slices.Concat(departed, unpacked, packed), nil
}

// isUnchanged keeps a row's watchers from being woken by the other rows of its pack.
func (p *packer) isUnchanged(member backend.Record) bool {
	committed, err := p.encodeRow(member.ID)
	return err == nil && slices.Equal(committed, member.Value)
}

// splitPack returns a record for each ID of a pack, or of its deletion.
func (p *packer) splitPack(pack backend.Record) ([]backend.Record, error) {
	ids := strings.Split(pack.ID, packIDSeparator)
	values := make([]jsontext.Value, len(ids))
	if pack.Value != nil {
		if err := jsonparse.Unmarshal(pack.Value, &values); err != nil {
			return nil, err
		}
	}
	if len(values) != len(ids) {
		return nil, fmt.Errorf("has %d values for %d IDs", len(values), len(ids))
	}
	members := make([]backend.Record, len(ids))
	for i, id := range ids {
		if members[i] = (backend.Record{Kind: p.rowKind, ID: id}); pack.Value != nil && values[i].Kind() != 'n' {
			members[i].Value = values[i]
		}
	}
	return members, nil
}
