package fetch

import (
	"errors"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/model/resultfile"
)

const (
	// Batches begin small, and grow while they are read within quickRead, so that none times out on a slow network.
	firstBatchBytes = 128 << 10
	quickRead       = 2 * time.Second
)

// batch is what one call reads: parts of many small files, or one part of a large file.
type batch struct {
	chunks []*chunk
	size   int64
	// read is closed once each chunk has its data or its error.
	read chan struct{}
	// afterwards is work that must follow the writing of these chunks, and of all before them.
	afterwards []func()
}

// chunk is a run of one file's bytes. An empty file has one, with none.
type chunk struct {
	file         *download
	offset, size int64
	data         []byte
	err          error
}

// addDownload packs what a file lacks into batches. It blocks while enough of those are under way.
func (t *transfer) addDownload(d *download) {
	for offset := d.resumed; t.ctx.Err() == nil; {
		limit := t.batchBytes.Load()
		// The parts follow the limit too, since each may cost a slow store a read of its own.
		if t.filling.size >= limit || int64(len(t.filling.chunks)) >= resultfile.MaxParts*limit/resultfile.MaxReadBytes {
			t.sendBatch()
		}
		size := min(d.SizeBytes-offset, limit-t.filling.size)
		t.filling.chunks = append(t.filling.chunks, &chunk{file: d, offset: offset, size: size})
		t.filling.size += size
		offset += size
		if offset == d.SizeBytes {
			return
		}
	}
}

func (t *transfer) sendBatch() {
	b := t.filling
	if len(b.chunks) == 0 && len(b.afterwards) == 0 {
		return
	}
	t.filling, b.read = &batch{}, make(chan struct{})
	t.unwritten.Add(1)
	t.batches <- b
	go func() {
		defer close(b.read)
		if err := t.readBatch(b); err != nil {
			t.stop(err)
		}
	}()
}

// readBatch returns an error only if the transfer cannot go on.
func (t *transfer) readBatch(b *batch) error {
	began := time.Now()
	err := t.readChunks(b.chunks)
	if time.Since(began) < quickRead {
		t.batchBytes.Store(min(2*t.batchBytes.Load(), resultfile.MaxReadBytes))
	} else {
		t.batchBytes.Store(max(t.batchBytes.Load()/2, firstBatchBytes))
	}
	if !errors.Is(err, client.ErrNotFound) {
		return err
	}
	// Unless the whole job has gone, the store lacks some file's bytes, and the others can still be had.
	if _, err := t.source.Job(t.ctx, &api.GetJobRequest{Id: t.whole.Id}); err != nil {
		return err
	}
	for _, c := range b.chunks {
		c.err = t.readChunks([]*chunk{c})
		if c.err != nil && !errors.Is(c.err, client.ErrNotFound) {
			return c.err
		}
	}
	return nil
}

// readChunks asks for chunks that follow each other in the store as one part.
func (t *transfer) readChunks(chunks []*chunk) error {
	request := &api.ReadResultsRequest{JobId: t.part.jobID}
	var last *api.ReadResultsRequest_Part
	var chunksOf [][]*chunk
	for _, c := range chunks {
		if c.size == 0 {
			continue
		}
		position := c.file.Position + c.offset
		if last == nil || last.AttemptId != c.file.attemptID || last.Position+last.SizeBytes != position {
			last = &api.ReadResultsRequest_Part{AttemptId: c.file.attemptID, Position: position}
			request.Parts, chunksOf = append(request.Parts, last), append(chunksOf, nil)
		}
		last.SizeBytes += c.size
		chunksOf[len(chunksOf)-1] = append(chunksOf[len(chunksOf)-1], c)
	}
	if len(request.Parts) == 0 {
		return nil
	}
	response, err := t.source.ReadResults(t.ctx, request)
	if err != nil {
		return err
	}
	if len(response.Parts) != len(request.Parts) {
		return errOtherParts
	}
	for i, data := range response.Parts {
		if int64(len(data)) != request.Parts[i].SizeBytes {
			return errOtherParts
		}
		for _, c := range chunksOf[i] {
			c.data, data = data[:c.size], data[c.size:]
		}
	}
	return nil
}

var errOtherParts = errors.New("the server did not answer with the bytes that were asked for")
