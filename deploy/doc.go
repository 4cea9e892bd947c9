// Package deploy holds what installs and watches a cluster: packages, systemd units, container files, alerts and a
// dashboard. Its only Go code is the tests of those, and of docs/deployment.md.
package deploy
