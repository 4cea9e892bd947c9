package prepare

import (
	"context"
	"io"
	"os"
	"syscall"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/executor/inputs"
)

// inputsOf returns what places the outputs of the steps that an attempt's job needs, or nil.
func (p *Preparer) inputsOf(order Order, account *syscall.Credential) func(context.Context, string) error {
	if len(order.Job.Inputs) == 0 {
		return nil
	}
	placer := &inputs.Placer{
		Steps: order.Job.Inputs, Account: account,
		Source:   p.Outputs(order.Start.AttemptId, func(err error) { order.Status("waits for its inputs: " + err.Error()) }),
		Progress: func(bytes int64) { order.Status("has fetched " + units.Bytes(bytes) + " of its inputs") },
		Cached: func(ctx context.Context, sha256 string, download func() io.Reader) (io.ReadCloser, error) {
			cached, err := p.Cache.GetFrom(ctx, order.Job.User, sha256, func(_ context.Context, _ string, save func(io.Reader) error) error { return save(download()) })
			if err != nil {
				return nil, err
			}
			// An open file can be read to its end, even if it is evicted.
			defer cached.Release()
			return os.Open(cached.Path)
		},
	}
	return placer.Place
}
