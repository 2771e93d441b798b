package modelfile

import (
	"fmt"
	"strings"
)

// otherNames holds what Kubernetes, Compose and package state call our keys.
var otherNames = map[string]string{
	"apps": "applications", "services": "applications", "name": "model",
	"replicas": "scale", "units": "scale", "environment": "env", "secrets": "secret-env",
	"cmd": "command", "args": "command", "entrypoint": "command", "volumes": "storage",
	"readinessprobe": "readiness", "livenessprobe": "liveness", "healthcheck": "readiness",
	"exposure": "expose", "host": "hostname", "sources": "from", "user": "username",
	"mountpath": "path", "interval": "period",
}

// suggest names the key that was probably meant, or else all of them.
func suggest(unknown string, fields []field) string {
	unknown = strings.ToLower(showKey(unknown))
	keys := make([]string, len(fields))
	best, least := "", min(2, (len(unknown)+1)/3)+1
	for i, f := range fields {
		keys[i] = f.key
		distance := editDistance(unknown, f.key)
		if otherNames[unknown] == f.key {
			distance = 0
		}
		if distance < least {
			best, least = f.key, distance
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys here are " + strings.Join(keys, ", ")
}

// editDistance counts the bytes to add, drop, change or swap to turn a into b.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
