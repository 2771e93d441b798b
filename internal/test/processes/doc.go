// Package processes tests revisions and the dependency graph on real processes: the bundled
// store on a state file, three provisioners, the local broker and local storage.
package processes
