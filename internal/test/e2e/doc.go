// Package e2e holds the tests that run whole clusters of real processes, and those of the repository's conventions.
package e2e
