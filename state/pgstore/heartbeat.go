package pgstore

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/backend"
)

// A heartbeat's value is its expiry in eight bytes, and then its JSON. Its revision is its epoch,
// which seldom changes, so a renewal writes to no index.
var upsertHeartbeat = fmt.Sprintf(`INSERT INTO chandler_records AS r (digest, model, kind, id, revision, value)
	SELECT sha256(int4send(0) || $1::bytea), '%s', ''::bytea, $1, $2::bigint, timestamptz_send(clock_timestamp() + $3::bigint * interval '1 microsecond') || $4::bytea
	WHERE (SELECT max(format) FROM chandler_format) <= %d
	ON CONFLICT (digest, model) DO UPDATE SET revision = excluded.revision, value = excluded.value WHERE r.revision <= excluded.revision
	RETURNING value, %s`, replicasModel, format, serverID)

const purgeHeartbeats = `DELETE FROM chandler_records WHERE ctid = ANY (ARRAY(SELECT ctid FROM chandler_records
	WHERE model = '` + replicasModel + `' AND value < timestamptz_send(now() - interval '1 minute') FOR UPDATE SKIP LOCKED))`

// WriteHeartbeat is one round trip. It takes a lock as a model's write does, so that it too waits
// for a synchronous standby, and ends an earlier attempt that has stalled.
func (d *database) WriteHeartbeat(ctx context.Context, heartbeat backend.Heartbeat) (result backend.HeartbeatResult, _ error) {
	encoded, err := json.Marshal(heartbeat)
	if err != nil {
		return result, err
	}
	if d.heartbeatLock == nil {
		d.heartbeatLock = d.newModel(replicasModel+"/"+heartbeat.Session.Replica, d.pool.control)
	}
	m := d.heartbeatLock
	arguments := [][]byte{[]byte(heartbeat.Session.Replica), bigint(heartbeat.Session.Epoch), bigint(heartbeat.Lease.Microseconds()), encoded}
	var r reading
	if err := m.lock(ctx, &r, nil, statement{sql: preferIndexes}, statement{sql: purgeHeartbeats}, statement{upsertHeartbeat, arguments, func(row [][]byte) {
		result, m.link.lastWarning = backend.HeartbeatResult{Expires: fromTimestamp(row[0]), ServerID: string(row[1])}, ""
	}}, commit); err != nil {
		return result, unavailable(err)
	}
	defer m.releaseLink()
	if err := checkFormat(r.format); err != nil {
		return result, err
	}
	if result.Expires.IsZero() {
		return result, unavailable(errors.New("the stored heartbeat has a later epoch"))
	}
	return result, m.link.checkCommitWarning()
}

func decodeHeartbeat(value []byte) (heartbeat backend.Heartbeat, ok bool) {
	if ok = len(value) > 8 && json.Unmarshal(value[8:], &heartbeat) == nil; ok {
		heartbeat.Expires = fromTimestamp(value)
	}
	return heartbeat, ok
}
