package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/daemon/pki"
)

// The severities of a finding.
const (
	Problem = "problem"
	Warning = "warning"
)

const (
	maxSkew = 2 * time.Second
	// slowDisk is for a server, whose every commit waits for two such writes. A node's disk may be five times slower.
	slowDisk     = 100 * time.Millisecond
	slowNodeDisk = 5 * slowDisk
	// A disk is nearly full below lowSpace, or below 5% if it is small.
	lowSpace   = 1 << 30
	namesShown = 8
)

type diagnosis struct {
	Cluster
	members  []*examined
	findings []*api.Finding
}

func (v *diagnosis) add(severity, check, member, message, fix string) {
	v.findings = append(v.findings, &api.Finding{
		Severity: severity, Check: check, Member: member, Message: strings.ToValidUTF8(message, "?"), Fix: strings.ToValidUTF8(fix, "?"),
	})
}

func judge(cluster Cluster, members []*examined) *api.DiagnoseResponse {
	v := &diagnosis{Cluster: cluster, members: members}
	response := &api.DiagnoseResponse{Examiner: cluster.Examiner}
	v.judgeQuorum()
	median, paths := v.medianOffset(), v.pathsByTarget()
	for _, c := range members {
		checkup := &api.Checkup{Name: c.name(), Role: string(c.Role), Address: c.Address, Answered: c.err == nil}
		response.Members = append(response.Members, checkup)
		v.judgeTCP(c, paths[c.Member.ID])
		if c.err != nil {
			continue
		}
		v.judgeUDP(c)
		v.judgeDisk(c)
		checkup.Version, checkup.DiskFreeBytes, checkup.DiskTotalBytes, checkup.DiskSync = c.Version, c.Disk.Free, c.Disk.Total, durationpb.New(c.Disk.Sync)
		if c.timed {
			checkup.ClockOffset = durationpb.New(c.offset - median)
			v.judgeClock(c, c.offset-median)
		}
		if !c.Expiry.IsZero() {
			checkup.CertificateExpireTime = timestamppb.New(c.Expiry)
			v.judgeExpiry(c, c.Expiry.Sub(v.Now().Add(median)))
		}
	}
	v.judgeVersions()
	if len(cluster.Members) > len(members) {
		v.add(Warning, "down", "", fmt.Sprintf("only %d of %d members were examined", len(members), len(cluster.Members)), "watch the others through their metrics")
	}
	slices.SortStableFunc(v.findings, func(a, b *api.Finding) int { return strings.Compare(a.Severity, b.Severity) })
	response.Findings = v.findings
	return response
}

func (v *diagnosis) judgeQuorum() {
	voters, answering := 0, 0
	for _, c := range v.members {
		if c.Voter {
			if voters++; c.err == nil {
				answering++
			}
		}
	}
	switch needed := voters/2 + 1; {
	case voters == 0:
		v.add(Problem, "quorum", "", v.Examiner+" has not formed or joined a cluster", "start the other servers; its log says what it waits for")
	case !v.HasLeader && answering < needed:
		v.add(Problem, "quorum", "", fmt.Sprintf("there is no quorum: %d of %d servers answer, and %d are needed", answering, voters, needed),
			"bring the others back; only if they are gone for good, see `jobtracker cluster recover --help`")
	case !v.HasLeader:
		v.add(Problem, "quorum", "", fmt.Sprintf("%d of %d servers answer, but %s knows no leader", answering, voters, v.Examiner), "mend the servers' disks and the network between them")
	case voters%2 == 0:
		v.add(Warning, "quorum", "", fmt.Sprintf("%d servers survive no more failures than %d do", voters, voters-1), "add a server, or remove one")
	}
}

// paths sorts those who probed one member by what they met.
type paths struct {
	open   []string
	failed map[failureKind][]string
	cause  map[failureKind]string
}

func (v *diagnosis) pathsByTarget() map[string]*paths {
	all := map[string]*paths{}
	for _, c := range v.members {
		all[c.Member.ID] = &paths{failed: map[failureKind][]string{}, cause: map[failureKind]string{}}
	}
	for _, c := range v.members {
		for _, peer := range c.peers {
			if to, f := all[peer.ID], c.Failed[peer.ID]; f.Kind != "" {
				to.failed[f.Kind], to.cause[f.Kind] = append(to.failed[f.Kind], c.name()), f.Text
			} else if c.err == nil {
				to.open = append(to.open, c.name())
			}
		}
	}
	return all
}

func (v *diagnosis) judgeTCP(c *examined, to *paths) {
	host, port, _ := net.SplitHostPort(c.Address)
	retire := fmt.Sprintf("if it is gone for good, `jobtracker node forget %s`", c.name())
	if c.Role == datadir.Server {
		retire = fmt.Sprintf("if it is gone for good, `jobtracker cluster replace %s`", c.name())
	}
	if c.err != nil && len(to.failed) == 0 {
		v.add(Problem, "down", c.name(), fmt.Sprintf("it gave %s no report: %v", v.Examiner, c.err), "see its log, and restart it if it hangs")
	}
	for _, kind := range slices.Sorted(maps.Keys(to.failed)) {
		message := fmt.Sprintf("TCP from %s to %s fails (%s)", list(to.failed[kind]), c.Address, to.cause[kind])
		if len(to.open) > 0 {
			message += ", though it works from " + list(to.open)
		}
		switch {
		case kind == unresolved:
			v.add(Problem, "tcp", c.name(), message, fmt.Sprintf("make %s resolve on those hosts, or give %s another --advertise", host, c.name()))
		case kind == stranger:
			v.add(Problem, "tcp", c.name(), message, "give it an --advertise that reaches it alone; "+retire)
		case len(to.open) > 0 || c.err == nil:
			v.add(Problem, "tcp", c.name(), message, fmt.Sprintf("open TCP port %s on %s to those hosts", port, host))
		case kind == refused:
			v.add(Problem, "down", c.name(), message, "start it, and check its --listen; "+retire)
		default:
			v.add(Problem, "down", c.name(), message, fmt.Sprintf("check that the host is up and the process runs, and open TCP port %s on it; %s", port, retire))
		}
	}
}

func (v *diagnosis) judgeUDP(c *examined) {
	var senders []string
	for _, id := range c.unheard {
		senders = append(senders, datadir.NameOf(id))
	}
	if host, port, _ := net.SplitHostPort(c.Address); len(senders) > 0 {
		v.add(Problem, "udp", c.name(), fmt.Sprintf("UDP from %s to %s does not arrive", list(senders), c.Address),
			fmt.Sprintf("open UDP port %s on %s to those hosts; gossip needs it to tell quickly who is alive", port, host))
	}
}

func (v *diagnosis) judgeDisk(c *examined) {
	d, slow := c.Disk, slowNodeDisk
	if c.Role == datadir.Server {
		slow = slowDisk
	}
	if d.Total > 0 && d.Free < min(lowSpace, d.Total/20) {
		v.add(Problem, "disk", c.name(), fmt.Sprintf("the disk of %s has %s free of %s", d.Path, units.Bytes(d.Free), units.Bytes(d.Total)), "free some space, deleting nothing in that folder; it resumes by itself")
	} else if d.Error != "" {
		v.add(Problem, "disk", c.name(), fmt.Sprintf("the disk of %s takes no writes: %s", d.Path, d.Error), "free some space or mend the disk; it resumes by itself")
	}
	if d.Error == "" && d.Sync > slow {
		v.add(Problem, "disk", c.name(), fmt.Sprintf("the disk of %s is slow: a small write and its fsync take at least %s", d.Path, units.Duration(d.Sync)),
			"take other load off that disk, or move the data folder to a faster one")
	}
	if c.Overruled != "" {
		v.add(Problem, "settings", c.name(), "it differs from the leader in "+c.Overruled+", so an election would change what is in force", "give every server the same")
	}
	if c.Problem != "" {
		v.add(Problem, "health", c.name(), "it takes no work: "+c.Problem, "mend that cause; it resumes by itself")
	}
}

// medianOffset takes most clocks to be right, even if the examiner's is not among them.
func (v *diagnosis) medianOffset() time.Duration {
	var offsets []time.Duration
	for _, c := range v.members {
		if c.timed {
			offsets = append(offsets, c.offset)
		}
	}
	if len(offsets)%2 == 0 {
		offsets = append(offsets, v.CallerAhead)
	}
	slices.Sort(offsets)
	return offsets[len(offsets)/2]
}

func (v *diagnosis) judgeClock(c *examined, skew time.Duration) {
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	if skew.Abs()-c.margin > maxSkew {
		v.add(Problem, "clock", c.name(), fmt.Sprintf("its clock is %s %s the others", units.Duration(skew.Abs().Round(time.Second)), direction),
			"run NTP on it; deadlines and retention are not affected, but the times shown and the expiry of credentials are")
	}
}

func (v *diagnosis) judgeExpiry(c *examined, left time.Duration) {
	const fix = "see `jobtracker credentials renew --help`; a node renews its own whenever it reaches a server"
	if date := c.Expiry.UTC().Format(time.DateOnly); left < 0 {
		v.add(Problem, "certificate", c.name(), "a certificate of it expired on "+date, fix)
	} else if left < pki.WarnBefore {
		v.add(Problem, "certificate", c.name(), fmt.Sprintf("a certificate of it expires in %s, on %s", units.Duration(left), date), fix)
	}
}

func (v *diagnosis) judgeVersions() {
	names := map[string][]string{}
	for _, c := range v.members {
		if c.err == nil {
			names[c.Version] = append(names[c.Version], c.name())
		}
	}
	var parts []string
	for _, version := range slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(len(names[b])-len(names[a]), strings.Compare(a, b)) }) {
		parts = append(parts, version+" on "+list(names[version]))
	}
	if len(parts) > 1 {
		v.add(Problem, "version", "", "versions are mixed: "+strings.Join(parts, "; "), "finish the upgrade host by host, or go back; see `jobtracker cluster upgrade`")
	} else if v.UpgradePending {
		v.add(Warning, "version", "", "the upgrade has not been finalized", "once you will not go back, run `jobtracker cluster upgrade --finalize`")
	}
}

func list(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}
