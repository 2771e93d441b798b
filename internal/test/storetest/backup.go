package storetest

import "strings"

// ListBackupRecords returns the lines of a backup that a restore leaves unchanged: every
// record but the State's identity.
func ListBackupRecords(backup string) (records []string) {
	for line := range strings.Lines(backup) {
		if strings.HasPrefix(line, `{"kind":`) && !strings.HasPrefix(line, `{"kind":"identity"`) {
			records = append(records, line)
		}
	}
	return records
}
