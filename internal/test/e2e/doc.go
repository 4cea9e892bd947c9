// Package e2e holds the tests that run whole clusters of real processes.
package e2e
