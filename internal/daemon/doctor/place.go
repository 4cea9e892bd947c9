package doctor

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/datadir"
)

// Each server writes a mark under its --store, reads those of the others, and removes its own. Only that shows a folder
// which has the same name on every host, and is not shared.

// StoreCheck is the check of findings about the store.
const StoreCheck = "store"

const (
	writeMarkPath  = PathPrefix + "write-mark"
	readMarksPath  = PathPrefix + "read-marks"
	removeMarkPath = PathPrefix + "remove-mark"
	// placeTimeout outlasts the retries at a place that is down, so that their cause is reported.
	placeTimeout = 6 * time.Second
)

// Place is where a server's --store says.
type Place interface {
	// Root is "" without --store.
	Root() string
	WriteMark(ctx context.Context, name string) error
	ReadMark(ctx context.Context, name string) error
	RemoveMark(ctx context.Context, name string) error
}

// markReport is a server's answer to each of the three steps.
type markReport struct {
	Root  string `json:"root,omitempty"`
	Error string `json:"error,omitempty"`
	// Unseen names the servers whose marks are not there.
	Unseen []string `json:"unseen,omitempty"`
}

func markName(run, writerID string) string {
	sum := sha256.Sum256([]byte(run + " " + writerID))
	return hex.EncodeToString(sum[:12])
}

// atPlace gives up on a folder that hangs, and then holds one goroutine for it and no more.
func (p *Responder) atPlace(ctx context.Context, step func(context.Context) (unseen []string, err error)) markReport {
	if p.Place == nil || p.Place.Root() == "" {
		return markReport{}
	}
	ctx, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	silent := markReport{Root: p.Place.Root(), Error: "no answer in " + placeTimeout.String()}
	unlock, err := p.marking.Lock(ctx, p.Place.Root())
	if err != nil {
		return silent
	}
	done := make(chan markReport, 1)
	go func() {
		defer unlock()
		unseen, err := step(ctx)
		report := markReport{Root: p.Place.Root(), Unseen: unseen}
		if err != nil {
			report.Error = err.Error()
		}
		done <- report
	}()
	select {
	case report := <-done:
		return report
	case <-ctx.Done():
		return silent
	}
}

func (p *Responder) writeMark(ctx context.Context, r request) any {
	return p.atPlace(ctx, func(ctx context.Context) ([]string, error) {
		err := p.Place.WriteMark(ctx, markName(r.Run, p.Dir.ID()))
		// A new leader clears the place of all that is half written.
		if errors.Is(err, fs.ErrNotExist) {
			err = p.Place.WriteMark(ctx, markName(r.Run, p.Dir.ID()))
		}
		return nil, err
	})
}

func (p *Responder) readMarks(ctx context.Context, r request) any {
	return p.atPlace(ctx, func(ctx context.Context) (unseen []string, _ error) {
		for _, writer := range r.Peers {
			err := p.Place.ReadMark(ctx, markName(r.Run, writer.ID))
			if errors.Is(err, fs.ErrNotExist) {
				unseen = append(unseen, writer.name())
			} else if err != nil {
				return nil, err
			}
		}
		return unseen, nil
	})
}

func (p *Responder) removeMark(ctx context.Context, r request) any {
	return p.atPlace(ctx, func(ctx context.Context) ([]string, error) {
		return nil, p.Place.RemoveMark(ctx, markName(r.Run, p.Dir.ID()))
	})
}

// examinePlaces passes over a server that gives no answer: it is down, which is found anyway, or of cluster version 1.
func (c Cluster) examinePlaces(ctx context.Context, run string) []*api.Finding {
	d := &diagnosis{}
	servers := slices.DeleteFunc(slices.Clone(c.Members), func(m Member) bool { return m.Role != datadir.Server })
	const rights = "let that server's account list, read, write and delete there: check its credentials, its mount, and ReadWritePaths= in its unit"

	writersAt := map[string][]Member{}
	for i, report := range c.askAtPlace(ctx, servers, writeMarkPath, request{Run: run}) {
		if report.Error != "" {
			d.add(Problem, StoreCheck, servers[i].name(), fmt.Sprintf("it cannot write under %s: %s", report.Root, report.Error), rights)
		} else if report.Root != "" {
			writersAt[report.Root] = append(writersAt[report.Root], servers[i])
		}
	}
	for _, root := range slices.Sorted(maps.Keys(writersAt)) {
		writers := writersAt[root]
		for i, report := range c.askAtPlace(ctx, writers, readMarksPath, request{run, writers}) {
			if report.Error != "" {
				d.add(Problem, StoreCheck, writers[i].name(), fmt.Sprintf("it cannot read under %s: %s", root, report.Error), rights+"; all servers need the same account")
			} else if len(report.Unseen) > 0 {
				d.add(Problem, StoreCheck, writers[i].name(), fmt.Sprintf("it does not see what was written under %s by %s, so that place is not shared", root, list(report.Unseen)),
					"mount one shared file system at that path on every server, or give them all the same endpoint")
			}
		}
		for i, report := range c.askAtPlace(context.WithoutCancel(ctx), writers, removeMarkPath, request{Run: run}) {
			if report.Error != "" {
				d.add(Problem, StoreCheck, writers[i].name(), fmt.Sprintf("it cannot delete under %s: %s", root, report.Error), rights)
			}
		}
	}
	return d.findings
}

func (c Cluster) askAtPlace(ctx context.Context, servers []Member, path string, question request) []markReport {
	ctx, cancel := context.WithTimeout(ctx, placeTimeout+time.Second)
	defer cancel()
	reports := make([]markReport, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { _ = c.post(ctx, server, path, question, &reports[i]) }) // Its report stays empty.
	}
	asking.Wait()
	return reports
}
