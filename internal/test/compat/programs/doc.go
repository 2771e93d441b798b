// Package programs holds programs that follow the README and docs/ of each release,
// as tests. Its module path is outside Chandler's, so it can use only the exported API.
// The files whose names start with release2 follow the second release, and the rest
// follow the first.
//
// A failure here means that users' programs break. Do not edit a program to make it
// pass, except by an upgrade step that CHANGELOG.md gives. See CONTRIBUTING.md.
package programs
