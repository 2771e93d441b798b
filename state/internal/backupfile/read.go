package backupfile

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

var errTruncated = invalid.Errorf("is truncated: use a copy that is whole")

// NewDamageError returns the NotValid error for a backup that is inconsistent.
func NewDamageError(message string, args ...any) error {
	return invalid.Errorf("is damaged: %s", fmt.Sprintf(message, args...))
}

// Read verifies the structure and the checksum, but not the records' values. Its errors
// quote no line, because a line may contain a secret.
func Read(r io.Reader) (state.Model, []backend.Record, error) {
	in, checksum := bufio.NewReader(r), sha256.New()
	line, m, err := readHeader(in)
	if err != nil {
		return m, nil, err
	}
	var records []backend.Record
	for seen := map[[2]string]bool{}; ; {
		checksum.Write(line)
		if line, err = readLine(in); err != nil {
			return m, nil, err
		}
		var entry struct {
			record
			trailer
		}
		number := len(records) + 2
		if json.Unmarshal(line, &entry) != nil {
			return m, nil, NewDamageError("line %d is not a record", number)
		}
		switch key := [2]string{string(entry.Kind), entry.ID}; {
		case entry.SHA256 != "":
			return m, records, checkTrailer(in, line, trailer{len(records), hex.EncodeToString(checksum.Sum(nil))})
		case entry.Value == nil:
			return m, nil, NewDamageError("line %d is not a record", number)
		case seen[key]:
			return m, nil, NewDamageError("line %d repeats a record", number)
		default:
			seen[key] = true
		}
		records = append(records, backend.Record{Kind: entry.Kind, ID: entry.ID, Value: entry.Value})
	}
}

// readHeader refuses a foreign input by its first bytes.
func readHeader(in *bufio.Reader) (line []byte, _ state.Model, _ error) {
	switch start, err := in.Peek(len(magic)); {
	case !strings.HasPrefix(magic, string(start)):
		return nil, state.Model{}, invalid.Errorf("is not a Chandler backup")
	case err != nil && !errors.Is(err, io.EOF):
		return nil, state.Model{}, err
	case len(start) == 0:
		return nil, state.Model{}, invalid.Errorf("is empty")
	}
	line, err := readLine(in)
	if err != nil {
		return nil, state.Model{}, err
	}
	// A newer header may have a model of another shape, which leaves the format read.
	var h header
	switch err := json.Unmarshal(line, &h); {
	case h.Format > format:
		err := fmt.Errorf("has format %d, and this program reads only up to format %d: use a newer one", h.Format, format)
		return nil, state.Model{}, errors.WithType(err, errors.NotSupported)
	case err != nil || h.Format < oldestFormat:
		return nil, state.Model{}, NewDamageError("its header cannot be read")
	}
	return line, h.Model, nil
}

// readLine stops at a zero byte, which JSON never has, so that it does not read a
// copy whose end was never written, or the rest of a device, into memory.
func readLine(in *bufio.Reader) (line []byte, _ error) {
	for {
		part, err := in.ReadSlice('\n')
		switch line = append(line, part...); {
		case bytes.IndexByte(part, 0) >= 0:
			return nil, NewDamageError("it has zero bytes")
		case errors.Is(err, io.EOF):
			return nil, errTruncated
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

func checkTrailer(in *bufio.Reader, line []byte, expected trailer) error {
	if text, err := json.Marshal(expected); err != nil || string(line) != string(text)+"\n" {
		return NewDamageError("it fails its checksum")
	}
	switch _, err := in.ReadByte(); {
	case err == nil:
		return invalid.Errorf("has data after its end")
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}
