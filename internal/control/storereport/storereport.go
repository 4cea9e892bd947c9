// Package storereport describes the store for `status`, `doctor`, the pages and the metrics: what it holds, whose that is,
// and what is wrong with it.
//
// A report asks no other server and touches no disk, since pages and scripts poll for it. It takes what the servers
// last said of themselves. A Reporter is safe for concurrent use.
package storereport

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/base/share"
	"example.com/jobtracker/internal/control/quota"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/statepb"
	"example.com/jobtracker/internal/store"
)

// answerLife outlasts a few probes that a busy server answers too late.
const answerLife = 10 * time.Second

// The states of api.StoreCopies.
const (
	counted     = "counted"
	unreachable = "unreachable"
	unknown     = "unknown"
)

// Reporter belongs to one server.
type Reporter struct {
	Store *store.Store
	// ID is the server's.
	ID string
	// OwnRoom measures this server, and CommonRoom returns what limits follow from while it leads.
	OwnRoom, CommonRoom func() quota.Room

	census censusCache

	mu      sync.Mutex
	answers map[string]answer
}

// answer is what a server has said of itself. One of cluster version 1 says nothing of the store.
type answer struct {
	store *api.ServerStore
	at    time.Time
}

// Own returns what this server tells the others.
func (r *Reporter) Own() *api.ServerStore {
	health := r.Store.Health()
	own := &api.ServerStore{Location: r.Store.Places.Root(), SizeSettingBytes: r.CommonRoom().StoreSize, MissingCopies: health.Lacking, LostFiles: health.Lost}
	for _, problem := range health.Problems {
		own.Findings = append(own.Findings, finding(doctor.Problem, "", problem.Text, problem.Fix))
	}
	if _, err := r.Store.Leader(); err == nil {
		own.LimitBytes = r.CommonRoom().Store()
	}
	return own
}

// Note takes another server's answer.
func (r *Reporter) Note(id string, said *api.ServerStore) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.answers == nil {
		r.answers = map[string]answer{}
	}
	r.answers[id] = answer{said, time.Now()}
}

// server is one of the cluster's, with what it has lately said, if anything.
type server struct {
	*api.Server
	said *api.ServerStore
}

func (r *Reporter) withAnswers(members []*api.Server) (servers []server) {
	own := r.Own()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, member := range members {
		s, last := server{Server: member}, r.answers[member.Id]
		if member.Id == r.ID {
			s.said = own
		} else if member.State != unreachable && time.Since(last.at) < answerLife {
			s.said = last.store
		}
		servers = append(servers, s)
	}
	return servers
}

// Report describes the store. It lists the caller among the users, unless that is "".
func (r *Reporter) Report(members []*api.Server, caller string) *api.StoreStatus {
	view, servers := r.Store.Machine.View(), r.withAnswers(members)
	census := r.census.of(view, r.Store.Places.IsWanted)
	leader, _ := r.Store.Leader()
	room := r.CommonRoom()
	if leader == nil {
		room = r.OwnRoom()
	}
	_, rows := view.Consumed("", fsm.Rows)
	status := &api.StoreStatus{
		Location: r.Store.Places.Root(), LimitBytes: room.Store(), Files: census.files, UnmovedFiles: census.unmoved.Items, UnmovedBytes: census.unmoved.Bytes,
		WaitingRows: rows.Items, ShippedOnly: view.Version() == 1, Partial: leader == nil,
	}
	for _, s := range servers {
		status.Servers = append(status.Servers, copiesOn(s, census.onDisks.Items))
		// The leader's settings are the ones in force.
		if s.said.GetLimitBytes() > 0 && (leader == nil || s.Id == r.ID) {
			status.Location, status.LimitBytes, status.LostFiles = s.said.Location, s.said.LimitBytes, s.said.LostFiles
		}
	}
	if status.ShippedOnly {
		status.Location = ""
	}
	addSizes(status, view, leader, census)
	addUsers(status, view, leader, census, caller)
	status.Findings = slices.Concat(judgeServers(servers, status), judgeSettings(servers), judgeRoom(status, census.onDisks.Bytes, room.StoreDisk()))
	slices.SortStableFunc(status.Findings, func(a, b *api.Finding) int { return strings.Compare(a.Severity, b.Severity) })
	return status
}

func copiesOn(s server, belonging int64) *api.StoreCopies {
	copies := &api.StoreCopies{Name: s.Name, Id: s.Id, State: counted, MissingCopies: s.said.GetMissingCopies()}
	switch {
	case s.State == unreachable:
		copies.State, copies.MissingCopies = unreachable, belonging
	case !s.Voter:
		// One that lacked nothing would have its vote, so it has not counted yet.
		copies.MissingCopies = cmp.Or(copies.MissingCopies, belonging)
	case s.said == nil:
		copies.State = unknown
	}
	return copies
}

// addSizes takes a leader that is nil on any other server, as addUsers does.
func addSizes(status *api.StoreStatus, view *fsm.View, leader *store.Leader, census *census) {
	_, all := view.Consumed("", fsm.Files)
	_, logs := view.Consumed("", fsm.Logs)
	_, results := view.Consumed("", fsm.Results)
	// The census may be a moment older than the view.
	input := min(census.inputBytes, all.Bytes-logs.Bytes-results.Bytes)
	var open map[statepb.Segment_Class]int64
	if leader != nil {
		open = leader.OpenBytes(view)
	}
	status.ShippedBytes = all.Bytes - logs.Bytes - results.Bytes - input
	status.LogBytes = logs.Bytes + open[statepb.Segment_LOGS]
	status.ResultBytes = results.Bytes + open[statepb.Segment_RESULTS]
	status.InputBytes = input + open[statepb.Segment_INPUT]
	status.SizeBytes = status.ShippedBytes + status.LogBytes + status.ResultBytes + status.InputBytes
}

func addUsers(status *api.StoreStatus, view *fsm.View, leader *store.Leader, census *census, caller string) {
	names := slices.Clone(census.largest)
	status.OtherUsers = int64(len(census.held) - len(names))
	if caller != "" && !slices.Contains(names, caller) {
		names = append(names, caller)
		if _, holds := census.held[caller]; holds {
			status.OtherUsers--
		}
	}
	for _, name := range names {
		holding := sealedHolding(view, name, status.LimitBytes)
		if leader != nil {
			holding = leader.Holding(name)
		}
		status.Users = append(status.Users, &api.StoreUser{User: name, SizeBytes: holding.Bytes, LogBytes: holding.Logs, ResultBytes: holding.Results, ShareBytes: holding.Share})
	}
	slices.SortStableFunc(status.Users, func(a, b *api.StoreUser) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) })
}

// sealedHolding is a user's as the state alone has it.
func sealedHolding(view *fsm.View, user string, limit int64) store.Holding {
	own, total := view.Consumed(user, fsm.Files)
	logs, _ := view.Consumed(user, fsm.Logs)
	results, _ := view.Consumed(user, fsm.Results)
	pool := share.Pool{Limit: share.Amount{Bytes: limit}}
	return store.Holding{Bytes: own.Bytes, Logs: logs.Bytes, Results: results.Bytes, Share: pool.Of(own, total).Bytes}
}
