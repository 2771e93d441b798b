package boltstore

import (
	"io"
	"log"
	"os"

	bolt "go.etcd.io/bbolt"
)

// rollbackChecker is a bbolt logger that verifies the file's pages after a failed commit.
//
// To roll such a commit back, bbolt walks every page in a goroutine of its own, where a
// damaged or unreadable page ends the process. bbolt logs the failure just before that
// walk, and offers no other hook.
type rollbackChecker struct {
	bolt.DefaultLogger
	// file is set during a commit, until the first error has been checked.
	file *os.File
}

func newRollbackChecker() *rollbackChecker {
	return &rollbackChecker{DefaultLogger: bolt.DefaultLogger{Logger: log.New(io.Discard, "", 0)}}
}

// commitChecked commits tx, whose database openBolt has opened on file. If the commit fails
// and a page is bad, it panics in the calling goroutine, where guard recovers.
func commitChecked(tx *bolt.Tx, file *os.File) error {
	c := tx.DB().Logger().(*rollbackChecker)
	c.file = file
	defer func() { c.file = nil }()
	return tx.Commit()
}

// Errorf implements bolt.Logger.
func (c *rollbackChecker) Errorf(string, ...any) {
	file := c.file
	if file == nil {
		return
	}
	c.file = nil
	m, err := metaOf(file)
	if err == nil {
		_, err = checkPages(file, m)
	}
	if err != nil {
		panic(err)
	}
}
