//go:build upgrade

package e2e

import (
	"strings"
	"testing"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

func TestProtectionIsNeverDroppedBesideTheRelease(t *testing.T) {
	b := newBucket(t)
	b.Write("in", "a line")
	r := start(t, devcluster.Config{Binary: clustertest.Released(t), Servers: 1, Nodes: 1}, b.onNodes)
	archive := r.write("lib.tar.xz", "never read")
	for _, leader := range []string{"old", "new"} {
		if status, text := r.streamTo(b, "other", "x", "-output", "s3://jobs/"+leader); status != 0 {
			t.Errorf("under the %s leader, an ordinary job gave status %d:\n%s", leader, status, text)
		}
		for name, value := range map[string]string{"fs.s3a.encryption.algorithm": "AES256", "fs.s3a.acl.default": "Private", "fs.permissions.umask-mode": "077"} {
			status, text := r.streamTo(b, name, value, "-output", "s3://jobs/protected")
			if status != 5 || !strings.Contains(text, "needs cluster version 2") || !strings.Contains(text, strings.TrimPrefix(name, "fs.s3a.")) {
				t.Errorf("under the %s leader, %s gave status %d:\n%s", leader, name, status, text)
			}
		}
		r.command(1, `"tar.xz"|archives.* needs cluster version 2`, "submit", "--archive", archive, "--", "true")
		r.check(r.Servers[0].Stop(r.ctx))
		r.Servers[0].Binary = clustertest.Binary(t)
		r.check(r.Start(r.ctx))
	}
}
