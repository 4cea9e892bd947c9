package external

import (
	"context"
	"errors"
	"time"

	"example.com/jobtracker/internal/storage"
)

// ClearUnfinished gives up the writes in a place that are not this server's own and, if an age is given, are older.
func (p *Places) ClearUnfinished(ctx context.Context, place string, age time.Duration) error {
	folder, err := storage.Parse(place)
	if err != nil {
		return err
	}
	// With no Put under way, no clock is needed to tell whose a write is.
	p.writing.Lock()
	unfinished, err := p.client.ListUnfinished(ctx, folder)
	p.writing.Unlock()
	for _, write := range unfinished {
		if age == 0 || time.Since(write.Time) > age {
			err = errors.Join(err, write.Discard(ctx))
		}
	}
	return err
}
