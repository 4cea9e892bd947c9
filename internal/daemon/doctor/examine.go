package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/transport"
)

const (
	// neighbours is how many other nodes each node probes, so that the work grows with the cluster and not with its square.
	neighbours = 8
	// A member has answerTimeout for each probesAtOnce of its peers, and all have roundLimit.
	answerTimeout = probeTimeout + 2*time.Second
	roundLimit    = 25 * time.Second
)

// Cluster is what the examining server knows.
type Cluster struct {
	Transport *transport.Transport
	Now       func() time.Time
	// Examiner is that server's name. Members lists the servers first.
	Examiner string
	Members  []Member
	// HasLeader says that the examiner knows one.
	HasLeader bool
	// CallerAhead is how far the caller's clock is ahead of the examiner's.
	CallerAhead time.Duration
	// UpgradePending says that the examiner understands a newer version than the cluster's.
	UpgradePending bool
	// Known is what the examiner has found by other means.
	Known []*api.Finding
}

// examined is all that was learnt of one member.
type examined struct {
	Member
	// peers are those that it was asked to probe.
	peers []Member
	// err is why it gave no report.
	err     error
	report  `json:"-"` // It is never encoded, and both parts have an ID.
	unheard []string
	// Its clock is ahead of the examiner's by offset, give or take margin. timed says that both are known.
	offset, margin time.Duration
	timed          bool
}

// Examine gathers a report from every member, and judges them.
func Examine(ctx context.Context, cluster Cluster) *api.DiagnoseResponse {
	run, members := rand.Text(), planProbes(cluster.Members[:min(len(cluster.Members), MaxMembers)])
	atPlaces := make(chan []*api.Finding, 1)
	go func() { atPlaces <- cluster.examinePlaces(ctx, run) }()
	round(ctx, members, func(ctx context.Context, c *examined) {
		c.err = cluster.ask(ctx, c.Member, probePath, request{run, c.peers}, &c.report)
		if c.err == nil && c.report.ID != c.Member.ID {
			c.err, c.report = fmt.Errorf("%q answers there", c.report.ID), report{}
		}
	})
	senders := map[string][]Member{}
	for _, c := range members {
		for _, peer := range c.peers {
			if c.err == nil {
				senders[peer.ID] = append(senders[peer.ID], Member{ID: c.Member.ID})
			}
		}
	}
	round(ctx, members, func(ctx context.Context, c *examined) {
		if c.err != nil {
			return
		}
		var heard arrivals
		sent, began := cluster.Now(), time.Now()
		if cluster.ask(ctx, c.Member, listenPath, request{run, senders[c.Member.ID]}, &heard) == nil {
			c.margin = time.Since(began) / 2
			c.offset, c.timed, c.unheard = heard.Time.Sub(sent.Add(c.margin)), true, heard.Unheard
		}
	})
	cluster.Known = slices.Concat(cluster.Known, <-atPlaces)
	return judge(cluster, members)
}

// planProbes has servers probe everyone, and nodes probe the servers and their neighbours in a ring.
func planProbes(members []Member) []*examined {
	var servers, nodes []Member
	for _, m := range members {
		if m.Role == datadir.Server {
			servers = append(servers, m)
		} else {
			nodes = append(nodes, m)
		}
	}
	var plan []*examined
	for _, server := range servers {
		c := &examined{Member: server}
		for _, m := range members {
			if m != server {
				c.peers = append(c.peers, m)
			}
		}
		plan = append(plan, c)
	}
	for i, node := range nodes {
		c := &examined{Member: node, peers: append([]Member(nil), servers...)}
		for step := 1; step <= min(neighbours, len(nodes)-1); step++ {
			c.peers = append(c.peers, nodes[(i+step)%len(nodes)])
		}
		plan = append(plan, c)
	}
	return plan
}

func round(ctx context.Context, members []*examined, visit func(context.Context, *examined)) {
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	var visits errgroup.Group
	visits.SetLimit(probesAtOnce)
	for _, c := range members {
		visits.Go(func() error { visit(ctx, c); return nil })
	}
	_ = visits.Wait() // none returns an error
}

func (c Cluster) ask(ctx context.Context, member Member, path string, question request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout*time.Duration(1+len(question.Peers)/probesAtOnce))
	defer cancel()
	return c.post(ctx, member, path, question, answer)
}

func (c Cluster) post(ctx context.Context, member Member, path string, question request, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Transport.URL(member.Address)+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	client := c.Transport.NodeClient()
	if member.Role == datadir.Server {
		client = c.Transport.Client()
	}
	response, err := client.Do(call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return fmt.Errorf("it answers %d %q", response.StatusCode, bytes.TrimSpace(text))
	}
	return json.NewDecoder(io.LimitReader(response.Body, maxMessageBytes)).Decode(answer)
}
