package pgstore

import (
	"context"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/internal/backend"
)

// serverID changes with each restart of the server, and with each move to another.
const serverID = "timestamptz_send(pg_postmaster_start_time())"

// pollChanges is one statement, and so has one snapshot. That snapshot is the next cursor: the
// commits that it lacks are those of the transactions that it lists as running, and of all the
// later ones. So the feed misses no commit, whatever their order, and needs no lock or counter
// that models would share. The upper bound hides rows that a dump has brought from another server.
const pollChanges = `SELECT 's', pg_current_snapshot()::text::bytea,
		int8send(coalesce((SELECT max(format) FROM chandler_format), 0)) || timestamptz_send(now()) || ` + serverID + `
	UNION ALL SELECT 'h', id, value FROM chandler_records WHERE model = '` + replicasModel + `'
	UNION ALL SELECT 'p', id, value FROM chandler_records WHERE model = '` + feedModel + `'
		AND revision >= $1 AND revision < pg_snapshot_xmax(pg_current_snapshot())::text::bigint
	UNION ALL SELECT 'p', id, value FROM chandler_records WHERE model = '` + feedModel + `' AND revision = ANY ($2::text::bigint[])
	UNION ALL SELECT 'p', name::bytea, substr(chandler_position(name), 9, 16) FROM unnest(string_to_array($3, ',')) name`

func (d *database) Poll(ctx context.Context, cursor string, names []string) (result backend.PollResult, err error) {
	firstUnseenID, runningIDs := parseSnapshot(cursor)
	arguments := [][]byte{firstUnseenID, []byte("{" + runningIDs + "}"), []byte(strings.Join(names, ","))}
	var storedFormat int64
	err = d.pool.run(ctx, d.pool.control, func(l *link) error {
		result = backend.PollResult{Positions: map[string]backend.Position{}}
		return l.send(ctx, statement{sql: preferIndexes}, statement{pollChanges, arguments, func(row [][]byte) {
			switch id, value := row[1], row[2]; row[0][0] {
			case 's':
				storedFormat, result.Now, result.ServerID, result.Cursor = fromBigint(value), fromTimestamp(value[8:]), string(value[16:]), string(id)
			case 'h':
				if heartbeat, ok := decodeHeartbeat(value); ok {
					result.Heartbeats = append(result.Heartbeats, heartbeat)
				}
			case 'p':
				if len(value) >= 16 {
					result.Positions[string(id)] = fromPosition(value)
				}
			}
		}})
	})
	if err != nil {
		return backend.PollResult{}, unavailable(err)
	}
	return result, checkFormat(storedFormat)
}

// parseSnapshot reads the text of a pg_snapshot, "xmin:xmax:id,id". For empty text, xmax is NULL.
func parseSnapshot(text string) (xmax []byte, runningIDs string) {
	_, rest, _ := strings.Cut(text, ":")
	digits, runningIDs, _ := strings.Cut(rest, ":")
	if id, err := strconv.ParseInt(digits, 10, 64); err == nil {
		xmax = bigint(id)
	}
	return xmax, runningIDs
}
