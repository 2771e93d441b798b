// Package backupfile encodes a model's records as a backup, which is the same for every
// backend. A backup is lines of JSON: a header, one line for each record, and a trailer.
package backupfile

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
)

const (
	fileType = "backup"
	// magic starts every format, and each keeps its number in the header.
	magic = `{"chandler":"` + fileType + `",`
	// format is that of the records, and so equals the state file's.
	format = 3
	// oldestFormat is the first format that had backups. Later ones only add to it.
	oldestFormat = 2
)

type header struct {
	Chandler string      `json:"chandler"`
	Format   int         `json:"format"`
	Model    state.Model `json:"model"`
}

type record struct {
	Kind  backend.Kind    `json:"kind"`
	ID    string          `json:"id"`
	Value json.RawMessage `json:"value"`
}

// trailer has the checksum of all lines before it.
type trailer struct {
	Records int    `json:"records"`
	SHA256  string `json:"sha256"`
}

// Write writes records in the given order. [Read] rejects the output of a call that failed.
func Write(ctx context.Context, w io.Writer, model state.Model, records []backend.Record) error {
	buffered, checksum := bufio.NewWriter(w), sha256.New()
	lines := json.NewEncoder(io.MultiWriter(buffered, checksum))
	if err := lines.Encode(header{fileType, format, model}); err != nil {
		return err
	}
	for _, r := range records {
		if err := cmp.Or(ctx.Err(), lines.Encode(record{r.Kind, r.ID, r.Value})); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Encode(trailer{len(records), hex.EncodeToString(checksum.Sum(nil))}), buffered.Flush())
}
