// Package base is the folder for small helpers that know nothing of jobs or clusters: units, text files,
// the terminal, loops, and the rule by which users share a limit.
//
// May import: nothing.
package base
