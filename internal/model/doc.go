// Package model is the folder for what all parts agree on: stored and wire messages, IDs, resources and
// nodes' abilities. Nothing here does I/O.
//
// May import: api, base.
package model
