// Package scenario holds only tests: stories of the state machine and the scheduler, as text in testdata.
// scenario_test.go lists the commands that a story may use.
package scenario
