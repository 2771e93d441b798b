// Package manual checks the README, the pages under docs and the package comments. It has
// the snippets that no example has, so that they are compiled.
package manual
