package storereport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/model/describe"
)

const freeRoom = "delete ended jobs with `jobtracker job delete`, lower --retain-for, or raise the limit with --store-size, larger disks or --store"

func finding(severity, member, message, fix string) *api.Finding {
	return &api.Finding{Severity: severity, Check: doctor.StoreCheck, Member: member, Message: strings.ToValidUTF8(message, "?"), Fix: fix}
}

// judgeServers takes the servers in the order in which the status has their copies.
func judgeServers(servers []server, status *api.StoreStatus) (findings []*api.Finding) {
	allLack := len(servers) > 0
	for i, s := range servers {
		for _, own := range s.said.GetFindings() {
			findings = append(findings, finding(own.Severity, s.Name, own.Message, own.Fix))
		}
		copies := status.Servers[i]
		allLack = allLack && s.said.GetMissingCopies() > 0
		files := describe.Plural(copies.MissingCopies, "file")
		switch {
		case copies.MissingCopies == 0:
		case copies.State == unreachable:
			findings = append(findings, finding(doctor.Warning, s.Name, fmt.Sprintf("it does not answer, so its copies of the store's %s are missing", files),
				fmt.Sprintf("start it; if it is gone for good, `jobtracker cluster replace %s`", s.Name)))
		default:
			findings = append(findings, finding(doctor.Warning, s.Name, fmt.Sprintf("its copies of %s of the store are missing or damaged", files),
				"it fetches them by itself, so stop no other server meanwhile; if the number does not fall, free its disk"))
		}
	}
	const lostFix = "restore a backup that holds them, or delete the jobs whose logs or results cannot be read"
	if allLack {
		findings = append(findings, finding(doctor.Problem, "", "every server lacks some of the store's files, so those may be lost", lostFix))
	}
	if status.LostFiles > 0 {
		findings = append(findings, finding(doctor.Problem, "", fmt.Sprintf("%s lacks %s of the store, which no server has either", status.Location, describe.Plural(status.LostFiles, "file")),
			"mount that folder if it is not, or put the files back, and let nothing else delete there; or else "+lostFix))
	}
	return findings
}

// judgeSettings finds the flags that differ. They are not refused at the start, since they are changed one server at a time.
func judgeSettings(servers []server) (findings []*api.Finding) {
	locations, sizes := map[string][]string{}, map[string][]string{}
	for _, s := range servers {
		if s.said == nil {
			continue
		}
		location, size := cmp.Or(s.said.Location, "none"), "none"
		if s.said.SizeSettingBytes > 0 {
			size = fmt.Sprintf("%s (%d bytes)", units.Bytes(s.said.SizeSettingBytes), s.said.SizeSettingBytes)
		}
		locations[location], sizes[size] = append(locations[location], s.Name), append(sizes[size], s.Name)
	}
	differs := func(flag string, byValue map[string][]string, harm string) {
		var parts []string
		for _, value := range slices.Sorted(maps.Keys(byValue)) {
			parts = append(parts, value+" on "+strings.Join(byValue[value], ", "))
		}
		if len(parts) > 1 {
			f := finding(doctor.Problem, "", fmt.Sprintf("the servers differ in %s, so an election would %s: %s", flag, harm, strings.Join(parts, "; ")), "give every server the same")
			f.Check = "settings"
			findings = append(findings, f)
		}
	}
	differs("--store", locations, "move all of the store")
	differs("--store-size", sizes, "change every user's share")
	return findings
}

// nearlyFull is true from nine tenths on.
func nearlyFull(bytes, limit int64) bool { return bytes > 0 && bytes >= limit-limit/10 }

// judgeRoom is milder about logs, which make way for their user's newer work.
func judgeRoom(status *api.StoreStatus, onDisks, diskRoom int64) (findings []*api.Finding) {
	if nearlyFull(status.SizeBytes, status.LimitBytes) {
		severity := doctor.Warning
		if nearlyFull(status.SizeBytes-status.LogBytes, status.LimitBytes) {
			severity = doctor.Problem
		}
		findings = append(findings, finding(severity, "", fmt.Sprintf("the store is nearly full: it holds %s of %s", units.Bytes(status.SizeBytes), units.Bytes(status.LimitBytes)), freeRoom))
	}
	if status.Location != "" && onDisks > diskRoom/2 {
		findings = append(findings, finding(doctor.Warning, "", fmt.Sprintf("%s waits on the servers' disks to be moved to %s, and they have room for %s", units.Bytes(onDisks), status.Location, units.Bytes(diskRoom)),
			"mend that place if it is down, or give the servers larger disks; once they are full, tasks with declared outputs wait"))
	}
	// A user alone reaches their share when the store is three quarters full.
	var full []string
	for _, user := range status.Users {
		if nearlyFull(user.SizeBytes, user.ShareBytes) {
			full = append(full, fmt.Sprintf("%s (%s of %s)", user.User, units.Bytes(user.SizeBytes), units.Bytes(user.ShareBytes)))
		}
	}
	if len(full) > 0 {
		findings = append(findings, finding(doctor.Warning, "", "the store is nearly full for "+strings.Join(full, ", ")+"; past their share, a user's oldest logs go, and then their files and results are refused", freeRoom))
	}
	return findings
}
