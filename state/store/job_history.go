package store

import (
	"context"
	"time"

	"github.com/chandler-go/chandler/worker/schedule"
)

// jobRecordRetention is how long the record of a job that no longer runs is kept. It
// exceeds the interval of a yearly job.
const jobRecordRetention = 400 * 24 * time.Hour

// jobHistory is the schedule.History of a term. The term fences both of its methods.
type jobHistory struct{ term *Store }

func (h jobHistory) LoadRecord(ctx context.Context, job string) (record schedule.Record, err error) {
	err = h.term.session.ForProvisioner().Read(ctx, func() {
		if stored := getTables(h.term).jobRecords.Get(job); stored != nil {
			record = *stored
		}
	})
	return record, err
}

func (h jobHistory) SaveRecord(ctx context.Context, job string, row schedule.Record) error {
	row.Through, row.Updated, row.Started, row.RetryAt = row.Through.UTC(), row.Updated.UTC(), row.Started.UTC(), row.RetryAt.UTC()
	table := getTables(h.term).jobRecords
	return h.term.session.Write(ctx, func() error {
		if table.Get(job) == nil {
			for other, stored := range table.All() {
				if stored.Updated.Before(row.Updated.Add(-jobRecordRetention)) {
					table.Put(other, nil)
				}
			}
		}
		table.Put(job, &row)
		return nil
	})
}
