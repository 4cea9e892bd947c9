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

func (d *diagnosis) add(severity, check, member, message, fix string) {
	d.findings = append(d.findings, &api.Finding{
		Severity: severity, Check: check, Member: member, Message: strings.ToValidUTF8(message, "?"), Fix: strings.ToValidUTF8(fix, "?"),
	})
}

func judge(cluster Cluster, members []*examined) *api.DiagnoseResponse {
	d := &diagnosis{Cluster: cluster, members: members}
	response := &api.DiagnoseResponse{Examiner: cluster.Examiner}
	d.judgeQuorum()
	median, paths := d.medianOffset(), d.pathsByTarget()
	for _, m := range members {
		checkup := &api.Checkup{Name: m.name(), Role: string(m.Role), Address: m.Address, Answered: m.err == nil}
		response.Members = append(response.Members, checkup)
		d.judgeTCP(m, paths[m.Member.ID])
		if m.err != nil {
			continue
		}
		d.judgeUDP(m)
		d.judgeDisk(m)
		checkup.Version, checkup.DiskFreeBytes, checkup.DiskTotalBytes, checkup.DiskSync = m.Version, m.Disk.Free, m.Disk.Total, durationpb.New(m.Disk.Sync)
		if m.timed {
			checkup.ClockOffset = durationpb.New(m.offset - median)
			d.judgeClock(m, m.offset-median)
		}
		if !m.Expiry.IsZero() {
			checkup.CertificateExpireTime = timestamppb.New(m.Expiry)
			d.judgeExpiry(m, m.Expiry.Sub(d.Now().Add(median)))
		}
	}
	d.judgeVersions()
	d.findings = append(d.findings, cluster.Known...)
	if len(cluster.Members) > len(members) {
		d.add(Warning, "down", "", fmt.Sprintf("only %d of %d members were examined", len(members), len(cluster.Members)), "watch the others through their metrics")
	}
	slices.SortStableFunc(d.findings, func(a, b *api.Finding) int { return strings.Compare(a.Severity, b.Severity) })
	response.Findings = d.findings
	return response
}

func (d *diagnosis) judgeQuorum() {
	voters, answering := 0, 0
	for _, m := range d.members {
		if m.Voter {
			voters++
			if m.err == nil {
				answering++
			}
		}
	}
	switch needed := voters/2 + 1; {
	case voters == 0:
		d.add(Problem, "quorum", "", d.Examiner+" has not formed or joined a cluster", "start the other servers; its log says what it waits for")
	case !d.HasLeader && answering < needed:
		d.add(Problem, "quorum", "", fmt.Sprintf("there is no quorum: %d of %d servers answer, and %d are needed", answering, voters, needed),
			"bring the others back; only if they are gone for good, see `jobtracker cluster recover --help`")
	case !d.HasLeader:
		d.add(Problem, "quorum", "", fmt.Sprintf("%d of %d servers answer, but %s knows no leader", answering, voters, d.Examiner), "mend the servers' disks and the network between them")
	case voters%2 == 0:
		d.add(Warning, "quorum", "", fmt.Sprintf("%d servers survive no more failures than %d do", voters, voters-1), "add a server, or remove one")
	}
}

// paths sorts those who probed one member by what they met.
type paths struct {
	open   []string
	failed map[failureKind][]string
	cause  map[failureKind]string
}

func (d *diagnosis) pathsByTarget() map[string]*paths {
	all := map[string]*paths{}
	for _, m := range d.members {
		all[m.Member.ID] = &paths{failed: map[failureKind][]string{}, cause: map[failureKind]string{}}
	}
	for _, m := range d.members {
		for _, peer := range m.peers {
			if to, f := all[peer.ID], m.Failed[peer.ID]; f.Kind != "" {
				to.failed[f.Kind], to.cause[f.Kind] = append(to.failed[f.Kind], m.name()), f.Text
			} else if m.err == nil {
				to.open = append(to.open, m.name())
			}
		}
	}
	return all
}

func (d *diagnosis) judgeTCP(m *examined, to *paths) {
	host, port, _ := net.SplitHostPort(m.Address)
	retire := fmt.Sprintf("if it is gone for good, `jobtracker node forget %s`", m.name())
	if m.Role == datadir.Server {
		retire = fmt.Sprintf("if it is gone for good, `jobtracker cluster replace %s`", m.name())
	}
	if m.err != nil && len(to.failed) == 0 {
		d.add(Problem, "down", m.name(), fmt.Sprintf("it gave %s no report: %v", d.Examiner, m.err), "see its log, and restart it if it hangs")
	}
	for _, kind := range slices.Sorted(maps.Keys(to.failed)) {
		message := fmt.Sprintf("TCP from %s to %s fails (%s)", list(to.failed[kind]), m.Address, to.cause[kind])
		if len(to.open) > 0 {
			message += ", though it works from " + list(to.open)
		}
		switch {
		case kind == unresolved:
			d.add(Problem, "tcp", m.name(), message, fmt.Sprintf("make %s resolve on those hosts, or give %s another --advertise", host, m.name()))
		case kind == stranger:
			d.add(Problem, "tcp", m.name(), message, "give it an --advertise that reaches it alone; "+retire)
		case len(to.open) > 0 || m.err == nil:
			d.add(Problem, "tcp", m.name(), message, fmt.Sprintf("open TCP port %s on %s to those hosts", port, host))
		case kind == refused:
			d.add(Problem, "down", m.name(), message, "start it, and check its --listen; "+retire)
		default:
			d.add(Problem, "down", m.name(), message, fmt.Sprintf("check that the host is up and the process runs, and open TCP port %s on it; %s", port, retire))
		}
	}
}

func (d *diagnosis) judgeUDP(m *examined) {
	var senders []string
	for _, id := range m.unheard {
		senders = append(senders, datadir.NameOf(id))
	}
	if host, port, _ := net.SplitHostPort(m.Address); len(senders) > 0 {
		d.add(Problem, "udp", m.name(), fmt.Sprintf("UDP from %s to %s does not arrive", list(senders), m.Address),
			fmt.Sprintf("open UDP port %s on %s to those hosts; gossip needs it to tell quickly who is alive", port, host))
	}
}

func (d *diagnosis) judgeDisk(m *examined) {
	disk, slow := m.Disk, slowNodeDisk
	if m.Role == datadir.Server {
		slow = slowDisk
	}
	if disk.Total > 0 && disk.Free < min(lowSpace, disk.Total/20) {
		d.add(Problem, "disk", m.name(), fmt.Sprintf("the disk of %s has %s free of %s", disk.Path, units.Bytes(disk.Free), units.Bytes(disk.Total)), "free some space, deleting nothing in that folder; it resumes by itself")
	} else if disk.Error != "" {
		d.add(Problem, "disk", m.name(), fmt.Sprintf("the disk of %s takes no writes: %s", disk.Path, disk.Error), "free some space or mend the disk; it resumes by itself")
	}
	if disk.Error == "" && disk.Sync > slow {
		d.add(Problem, "disk", m.name(), fmt.Sprintf("the disk of %s is slow: a small write and its fsync take at least %s", disk.Path, units.Duration(disk.Sync)),
			"take other load off that disk, or move the data folder to a faster one")
	}
	if m.Overruled != "" {
		d.add(Problem, "settings", m.name(), "it differs from the leader in "+m.Overruled+", so an election would change what is in force", "give every server the same")
	}
	if m.Problem != "" {
		d.add(Problem, "health", m.name(), "it takes no work: "+m.Problem, "mend that cause; it resumes by itself")
	}
}

// medianOffset takes most clocks to be right, even if the examiner's is not among them.
func (d *diagnosis) medianOffset() time.Duration {
	var offsets []time.Duration
	for _, m := range d.members {
		if m.timed {
			offsets = append(offsets, m.offset)
		}
	}
	if len(offsets)%2 == 0 {
		offsets = append(offsets, d.CallerAhead)
	}
	slices.Sort(offsets)
	return offsets[len(offsets)/2]
}

func (d *diagnosis) judgeClock(m *examined, skew time.Duration) {
	direction := "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	if skew.Abs()-m.margin > maxSkew {
		d.add(Problem, "clock", m.name(), fmt.Sprintf("its clock is %s %s the others", units.Duration(skew.Abs().Round(time.Second)), direction),
			"run NTP on it; deadlines and retention are not affected, but the times shown and the expiry of credentials are")
	}
}

func (d *diagnosis) judgeExpiry(m *examined, left time.Duration) {
	const fix = "see `jobtracker credentials renew --help`; a node renews its own whenever it reaches a server"
	if date := m.Expiry.UTC().Format(time.DateOnly); left < 0 {
		d.add(Problem, "certificate", m.name(), "a certificate of it expired on "+date, fix)
	} else if left < pki.WarnBefore {
		d.add(Problem, "certificate", m.name(), fmt.Sprintf("a certificate of it expires in %s, on %s", units.Duration(left), date), fix)
	}
}

func (d *diagnosis) judgeVersions() {
	names := map[string][]string{}
	for _, m := range d.members {
		if m.err == nil {
			names[m.Version] = append(names[m.Version], m.name())
		}
	}
	var parts []string
	for _, version := range slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(len(names[b])-len(names[a]), strings.Compare(a, b)) }) {
		parts = append(parts, version+" on "+list(names[version]))
	}
	if len(parts) > 1 {
		d.add(Problem, "version", "", "versions are mixed: "+strings.Join(parts, "; "), "finish the upgrade host by host, or go back; see `jobtracker cluster upgrade`")
	} else if d.UpgradePending {
		d.add(Warning, "version", "", "the upgrade has not been finalized", "once you will not go back, run `jobtracker cluster upgrade --finalize`")
	}
}

func list(names []string) string {
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}
