package db

import (
	"cmp"
	"context"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/jsonparse"
)

// Codec maps a table's rows to backend records. One row may be several records.
type Codec[K comparable, V any] struct {
	// Kinds are those of the records. The first names the table in errors.
	Kinds  []backend.Kind
	Encode func(*Encoder, Change[K, V])
	// NewDecoder is called for each set of records that is loaded.
	NewDecoder func(*Table[K, V]) Decoder
	// newPacker is set by [NewPackedCodec].
	newPacker func(*Table[K, V]) *packer
}

// Decoder puts records, which arrive in any order, into a table.
type Decoder struct {
	Decode func(backend.Record) error
	// Finish is optional, and is called after the last record.
	Finish func() error
}

// NewCodec returns a codec that stores each row as the JSON of one record, with its key as ID.
func NewCodec[K ~string, V any](kind backend.Kind) Codec[K, V] {
	return NewKeyCodec[K, V](kind, func(key K) string { return string(key) }, func(id string) K { return K(id) })
}

// NewPackedCodec is NewCodec for a table with many small rows, whose keys have no space. On a shared
// backend, the rows that one commit adds share records. See packs.go.
func NewPackedCodec[K ~string, V any](kind backend.Kind) Codec[K, V] {
	codec := NewCodec[K, V](kind)
	codec.newPacker = func(t *Table[K, V]) *packer {
		return &packer{rowKind: kind, packKind: kind + "-pack", encodeRow: func(id string) ([]byte, error) { return encodeValue(kind, id, t.Get(K(id))) }}
	}
	return codec
}

// NewKeyCodec is NewCodec for a key that is not a string.
func NewKeyCodec[K comparable, V any](kind backend.Kind, formatID func(K) string, parseID func(string) K) Codec[K, V] {
	return Codec[K, V]{
		Kinds:  []backend.Kind{kind},
		Encode: func(e *Encoder, c Change[K, V]) { e.Add(kind, formatID(c.Key), c.Next) },
		NewDecoder: func(t *Table[K, V]) Decoder {
			return Decoder{Decode: func(r backend.Record) error {
				return Decode(r, func(row *V) { t.Put(parseID(r.ID), row) })
			}}
		},
	}
}

// Encoder collects the records of one commit.
type Encoder struct {
	records []backend.Record
	err     error
}

// Add appends a record with the JSON of value, or its deletion if value is nil.
func (e *Encoder) Add[V any](kind backend.Kind, id string, value *V) {
	encoded, err := encodeValue(kind, id, value)
	e.records, e.err = append(e.records, backend.Record{Kind: kind, ID: id, Value: encoded}), cmp.Or(e.err, err)
}

// encodeValue returns nil for nil.
func encodeValue[V any](kind backend.Kind, id string, value *V) ([]byte, error) {
	if value == nil {
		return nil, nil
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encoding %s %q: %w", kind, id, err)
	}
	return encoded, nil
}

// Decode passes the value of r to use, or nil for a deletion. It rejects an unknown
// field, because the next write would lose it.
func Decode[V any](r backend.Record, use func(*V)) error {
	var value *V
	if r.Value != nil {
		value = new(V)
		if err := jsonparse.Unmarshal(r.Value, value, jsonv2.RejectUnknownMembers(true)); err != nil {
			return err
		}
	}
	use(value)
	return nil
}

// NewCorruptError returns the NotValid error for a record that cannot be loaded.
func NewCorruptError(kind backend.Kind, id any, cause error) error {
	return invalid.Errorf("corrupt %s record %q: %w", kind, id, cause)
}

func (t *Table[K, V]) isStored() bool { return !t.schema.SharedOnly || t.db.replica != nil }

func (t *Table[K, V]) encodeChanges(e *Encoder) {
	if !t.isStored() {
		return
	}
	start := len(e.records)
	e.records = slices.Grow(e.records, len(t.changes))
	for _, c := range t.changes {
		t.schema.Codec.Encode(e, c)
	}
	if t.packer != nil && t.db.IsShared() && e.err == nil {
		var stored []backend.Record
		stored, e.err = t.packer.pack(e.records[start:], func(index int) bool { return t.changes[index].Previous == nil })
		e.records = append(e.records[:start], stored...)
	}
}

// unpackRecords returns the records of update, with one for each row of this table that has changed.
func (t *Table[K, V]) unpackRecords(update backend.Update) ([]backend.Record, error) {
	if t.packer == nil {
		return update.Records, nil
	}
	t.markChanged()
	return t.packer.unpack(update)
}

func (t *Table[K, V]) newDecoder() ([]backend.Kind, Decoder) {
	if !t.isStored() {
		return nil, Decoder{}
	}
	return t.schema.Codec.Kinds, t.schema.Codec.NewDecoder(t)
}

func (t *Table[K, V]) snapshotRows() func(*Encoder) {
	var insertions []Change[K, V]
	if !t.schema.SharedOnly {
		for key, row := range t.rows {
			insertions = append(insertions, Change[K, V]{Key: key, Next: row})
		}
	}
	return func(e *Encoder) {
		for _, c := range insertions {
			t.schema.Codec.Encode(e, c)
		}
	}
}

// encodeChanges returns the unpublished changes as records.
func (d *DB) encodeChanges() ([]backend.Record, error) {
	var e Encoder
	for _, t := range d.changed {
		t.encodeChanges(&e)
	}
	return e.records, e.err
}

// Snapshot returns the records of a backup. It encodes them after it has released the lock.
func (s Session) Snapshot(ctx context.Context) ([]backend.Record, error) {
	var rows snapshot
	err := s.Read(ctx, func() { rows = s.takeSnapshot() })
	e := rows.encode()
	return e.records, cmp.Or(err, e.err)
}

// snapshot has a function for each table, which encodes the rows that it had.
type snapshot []func(*Encoder)

func (d *DB) takeSnapshot() (rows snapshot) {
	for _, t := range d.tables {
		rows = append(rows, t.snapshotRows())
	}
	return rows
}

// encode sorts the records, so that equal rows give equal results.
func (s snapshot) encode() (e Encoder) {
	for _, encodeTable := range s {
		encodeTable(&e)
	}
	slices.SortFunc(e.records, func(a, b backend.Record) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return e
}

// loadRecords puts the records that source yields into the tables, as changes.
func (d *DB) loadRecords(source backend.Source) error {
	decoders := map[backend.Kind]func(backend.Record) error{}
	var finishers []func() error
	for _, t := range d.tables {
		kinds, decoder := t.newDecoder()
		for _, kind := range kinds {
			decoders[kind] = decoder.Decode
		}
		if decoder.Finish != nil {
			finishers = append(finishers, decoder.Finish)
		}
	}
	err := source(func(r backend.Record) error {
		err := errUnknownKind
		if decode := decoders[r.Kind]; decode != nil {
			err = decode(r)
		}
		if err != nil {
			return NewCorruptError(r.Kind, r.ID, err)
		}
		return nil
	})
	for _, finish := range finishers {
		if err == nil {
			err = finish()
		}
	}
	return err
}

var errUnknownKind = errors.New("unknown kind of record")
