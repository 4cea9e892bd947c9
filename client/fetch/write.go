package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

var errBadResume = errors.New("what an earlier fetch had left of it is wrong")

// download is a file or a link that is to be written.
type download struct {
	*api.ResultFile
	attemptID string
	// name is its path in the fetch's folder, and partial its path until it is whole.
	name, partial string
	// replace says that something else lies at its name, which is to go.
	replace bool
	// resumed is how many of its bytes an earlier fetch has written.
	resumed int64

	// The rest is the writer's.
	open   *os.File
	digest hash.Hash
	err    error
}

// writeBatches takes every batch, also after a failure, so that nothing waits for it in vain.
func (t *transfer) writeBatches() {
	var current *download
	for b := range t.batches {
		<-b.read
		for _, c := range b.chunks {
			if t.ctx.Err() != nil {
				break
			}
			current = c.file
			if current.err != nil {
				continue
			}
			current.err = t.writeChunk(c)
			if current.err != nil {
				current.closeFile()
			}
			if current.err != nil && !errors.Is(current.err, errBadResume) {
				t.noteFailure(current.name, current.err)
			}
		}
		for _, work := range b.afterwards {
			work()
		}
		t.unwritten.Done()
	}
	if current != nil {
		current.closeFile()
	}
}

func (d *download) closeFile() {
	if d.open != nil {
		d.open.Close()
		d.open = nil
	}
}

func (t *transfer) writeChunk(c *chunk) error {
	d := c.file
	if c.err != nil {
		return c.err
	}
	if d.open == nil {
		if err := t.begin(d); err != nil {
			return err
		}
	}
	if _, err := d.open.Write(c.data); err != nil {
		return err
	}
	d.digest.Write(c.data)
	t.advance(c.size)
	if c.offset+c.size < d.SizeBytes {
		return nil
	}
	return t.finish(d)
}

func (t *transfer) begin(d *download) (err error) {
	d.digest = sha256.New()
	if d.resumed == 0 {
		d.open, err = t.root.OpenFile(d.partial, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		return err
	}
	if d.open, err = t.root.OpenFile(d.partial, os.O_RDWR, 0); err != nil {
		return err
	}
	_, err = io.CopyN(io.MultiWriter(d.digest, &progressWriter{transfer: t}), d.open, d.resumed)
	return err
}

func (t *transfer) finish(d *download) error {
	if hex.EncodeToString(d.digest.Sum(nil)) != d.Sha256 {
		if d.resumed > 0 {
			t.advance(-d.SizeBytes)
			return errBadResume
		}
		return client.ErrResultDamaged
	}
	err := errors.Join(d.open.Chmod(modeOf(d.ResultFile)), d.open.Close())
	d.open = nil
	if err != nil {
		return err
	}
	if err := publish(t.root, d.partial, d.name, d.replace); err != nil {
		return err
	}
	t.noteDone(d.ResultFile, true)
	return nil
}
