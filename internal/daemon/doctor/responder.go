// Package doctor finds what is wrong with a cluster's hosts and with the network between them.
//
// Every member serves a Responder. One server runs Examine, which needs no quorum: it has the members
// probe each other and measure themselves, and then draws its findings from the reports alone.
package doctor

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/base/loop"
	"example.com/jobtracker/internal/base/version"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

// PathPrefix is where a Responder's Handler must be served. Only servers may reach it.
const PathPrefix = "/internal/checkup/"

const (
	probePath  = PathPrefix + "probe"
	listenPath = PathPrefix + "listen"

	// MaxMembers is how many members one examination covers.
	MaxMembers      = 5000
	maxMessageBytes = 4 << 20
	probesAtOnce    = 256
	probeTimeout    = 2 * time.Second
	// Each path gets several datagrams, so that one that is merely lost does not look like a firewall.
	datagrams     = 3
	datagramPause = 20 * time.Millisecond
	diskTimeout   = 2 * time.Second
	diskTries     = 3
	diskProbeFile = "checkup.tmp"
)

// Member is a server or a node manager, as the examiner knows it.
type Member struct {
	ID      string       `json:"id"`
	Address string       `json:"address"`
	Role    datadir.Role `json:"role"`
	Voter   bool         `json:"voter,omitempty"`
}

func (m Member) name() string { return datadir.NameOf(m.ID) }

// request names the members to probe, or those whose datagrams to look for.
type request struct {
	Run   string   `json:"run"`
	Peers []Member `json:"peers"`
}

// report is a member's answer to the first request.
type report struct {
	ID        string `json:"id"`
	Version   string `json:"version"`
	Problem   string `json:"problem,omitempty"`
	Overruled string `json:"overruled,omitempty"`
	Disk      disk   `json:"disk"`
	// Expiry is zero for a member with no certificates.
	Expiry time.Time `json:"expiry,omitzero"`
	// Failed has an entry for each peer that TCP did not reach.
	Failed map[string]failure `json:"failed,omitempty"`
}

type disk struct {
	Path  string        `json:"path"`
	Free  int64         `json:"free"`
	Total int64         `json:"total"`
	Sync  time.Duration `json:"sync"`
	Error string        `json:"error,omitempty"`
}

type failure struct {
	Kind failureKind `json:"kind"`
	Text string      `json:"text"`
}

type failureKind string

const (
	refused    failureKind = "refused"
	unresolved failureKind = "unresolved"
	stranger   failureKind = "stranger"
	silent     failureKind = "silent"
)

// arrivals is the answer to the second, which does so little that it also reads the clock well.
type arrivals struct {
	Time    time.Time `json:"time"`
	Unheard []string  `json:"unheard,omitempty"`
}

// Responder is a member's side of an examination.
type Responder struct {
	Dir       *datadir.Dir
	Transport *transport.Transport
	// Problem is what the member itself knows to be wrong, or "".
	Problem func() string
	// Overruled, if set, names a server's settings that differ from the leader's.
	Overruled func() string
	// Expiry, if set, returns when the first of its certificates expires.
	Expiry func() time.Time
	Now    func() time.Time
	// Place is nil on a node manager.
	Place Place
	// DiskHook, if set, is called with "probe" before each write, to inject faults.
	DiskHook func(step string) error

	// writing is held for as long as the disk takes, so a hung disk holds one goroutine and no more.
	writing sync.Mutex
	// marking does the same for the place.
	marking loop.Locks[string]
}

// Handler answers an examiner under PathPrefix.
func (p *Responder) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(path string, answer func(context.Context, request) any) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			var asked request
			if err := json.NewDecoder(io.LimitReader(r.Body, maxMessageBytes)).Decode(&asked); err != nil || len(asked.Peers) > MaxMembers {
				http.Error(w, fmt.Sprintf("expected a run and at most %d peers, as JSON", MaxMembers), http.StatusBadRequest)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(answer(r.Context(), asked)) // the examiner reports the silence
		})
	}
	route(probePath, p.probe)
	route(listenPath, p.listen)
	route(writeMarkPath, p.writeMark)
	route(readMarksPath, p.readMarks)
	route(removeMarkPath, p.removeMark)
	return mux
}

func token(run, senderID string) transport.ProbeToken {
	sum := sha256.Sum256([]byte(run + " " + senderID))
	return transport.ProbeToken(sum[:])
}

func (p *Responder) probe(ctx context.Context, r request) any {
	report := report{ID: p.Dir.ID(), Version: version.Version, Problem: p.Problem(), Failed: map[string]failure{}}
	if p.Overruled != nil {
		report.Overruled = p.Overruled()
	}
	if p.Expiry != nil {
		report.Expiry = p.Expiry()
	}
	var (
		mu     sync.Mutex
		probes errgroup.Group
	)
	probes.SetLimit(probesAtOnce)
	probes.Go(func() error { report.Disk = p.measureDisk(); return nil })
	for _, peer := range r.Peers {
		probes.Go(func() error {
			if failed, ok := p.reach(ctx, r.Run, peer); !ok {
				mu.Lock()
				defer mu.Unlock()
				report.Failed[peer.ID] = failed
			}
			return nil
		})
	}
	_ = probes.Wait() // none returns an error
	return report
}

// reach opens a connection of its own, since one that is open already may outlive a new firewall rule.
func (p *Responder) reach(ctx context.Context, run string, peer Member) (failure, bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	found, err := p.Transport.Identify(ctx, peer.Address)
	var lookup *net.DNSError
	if errors.As(err, &lookup) {
		return failure{unresolved, lookup.Error()}, false
	}
	for range datagrams {
		_ = p.Transport.SendProbe(token(run, p.Dir.ID()), peer.Address) // what was not sent is not heard
		time.Sleep(datagramPause)
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return failure{refused, "connection refused"}, false
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return failure{silent, "no answer in " + probeTimeout.String()}, false
	case err != nil:
		return failure{silent, err.Error()}, false
	case found.MemberID != peer.ID || found.ClusterID != p.Transport.ClusterID():
		return failure{stranger, fmt.Sprintf("%q of cluster %q answers there", found.MemberID, found.ClusterID)}, false
	}
	return failure{}, true
}

func (p *Responder) listen(_ context.Context, r request) any {
	heard := arrivals{Time: p.Now()}
	for _, peer := range r.Peers {
		if !p.Transport.ProbeArrived(token(r.Run, peer.ID)) {
			heard.Unheard = append(heard.Unheard, peer.ID)
		}
	}
	return heard
}

// measureDisk gives up on a disk that hangs, and leaves its write to end when it can.
func (p *Responder) measureDisk() disk {
	done := make(chan disk, 1)
	for began := time.Now(); !p.writing.TryLock(); time.Sleep(datagramPause) {
		if time.Since(began) > diskTimeout {
			return disk{Path: p.Dir.Path(), Sync: diskTimeout}
		}
	}
	go func() {
		defer p.writing.Unlock()
		done <- p.tryDisk()
	}()
	select {
	case result := <-done:
		return result
	case <-time.After(diskTimeout):
		return disk{Path: p.Dir.Path(), Sync: diskTimeout}
	}
}

// tryDisk takes the best of a few writes, since one slow write means little.
func (p *Responder) tryDisk() disk {
	result := disk{Path: p.Dir.Path(), Sync: diskTimeout}
	var err error
	result.Free, result.Total, err = datadir.Space(p.Dir.Path())
	defer os.Remove(p.Dir.Path(diskProbeFile))
	for try := 0; try < diskTries && err == nil && result.Sync > slowDisk; try++ {
		began := time.Now()
		err = p.writeAndSync()
		result.Sync = min(result.Sync, time.Since(began))
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result
}

func (p *Responder) writeAndSync() error {
	if p.DiskHook != nil {
		if err := p.DiskHook("probe"); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(p.Dir.Path(diskProbeFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 4096))
	return errors.Join(err, file.Sync(), file.Close())
}
