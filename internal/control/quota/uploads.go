package quota

import (
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
)

// A lease counts for a file's bytes. But a slow upload keeps its blocks of the disk after its lease has ended,
// which its user can bring about at any time, so it counts by itself from then on.

type upload struct {
	user, sha256 string
	size         int64
}

// BeginUpload notes that a leased file is being written to the disk, until end is called.
func (l *Limiter) BeginUpload(user, sha256 string, size int64) (end func()) {
	u := &upload{user, sha256, size}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.uploads[u] = struct{}{}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.uploads, u)
	}
}

func (c *Claim) unleasedUploads() (own, total share.Amount) {
	for u := range c.limiter.uploads {
		file := c.view.File(u.sha256)
		if ref := fsm.RefOf(file, u.user); ref != nil && fsm.SizeFor(file, ref) >= u.size {
			continue
		}
		total = total.Plus(share.One(u.size))
		if u.user == c.user {
			own = own.Plus(share.One(u.size))
		}
	}
	return own, total
}

// takeLease takes room for a file, unless another lease of it that is still on its way has done so.
func (c *Claim) takeLease(file upload) error {
	l, amount := c.limiter, share.One(fsm.WeighFile(file.size))
	if l.leasing[file] == 0 {
		if err := c.check(fsm.Files, amount); err != nil {
			return err
		}
		l.pending[fsm.Files].Add(c.user, amount)
	}
	l.leasing[file]++
	c.leased = &file
	return nil
}

func (c *Claim) releaseLease() {
	if c.leased == nil {
		return
	}
	l, file := c.limiter, *c.leased
	l.leasing[file]--
	if l.leasing[file] == 0 {
		delete(l.leasing, file)
		l.pending[fsm.Files].Release(c.user, share.One(fsm.WeighFile(file.size)))
	}
}
