// Package layout has no code. Its tests hold the module to its import rules.
package layout
