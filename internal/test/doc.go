// Package test is the folder for tests that span packages, and for their tools: whole clusters, compatibility,
// the manual and simulated nodes. The program imports none of it.
//
// May import: api, client, base, model, fsm, control, server.
package test
