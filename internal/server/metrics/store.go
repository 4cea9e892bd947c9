package metrics

import (
	"example.com/jobtracker/internal/daemon/doctor"
	"example.com/jobtracker/internal/daemon/exporter"
)

// collectStore is for the leader, which alone knows the limit, the open segments and how the other servers stand.
func (c Server) collectStore(s exporter.Sink) {
	store := c.Store()
	for kind, bytes := range map[string]int64{"shipped": store.ShippedBytes, "logs": store.LogBytes, "results": store.ResultBytes, "input": store.InputBytes} {
		s.Gauge("store_size_bytes", "What the store holds of a kind.", bytes, "kind", kind)
	}
	s.Gauge("store_limit_bytes", "The most that the store may hold.", store.LimitBytes)
	s.Gauge("store_files", "The store's shipped files and sealed segments.", store.Files)
	s.Gauge("store_unmoved_files", "Files that wait to be moved to where --store says.", store.UnmovedFiles)
	s.Gauge("store_unmoved_bytes", "The size of the files that wait to be moved to where --store says.", store.UnmovedBytes)
	s.Gauge("store_lost_files", "Files that are neither under --store nor on a server.", store.LostFiles)
	s.Gauge("store_waiting_rows", "Rows of ended attempts that the store has yet to take.", store.WaitingRows)
	for _, user := range store.Users {
		s.Gauge("store_user_bytes", "What each of the store's largest users holds.", user.SizeBytes, "user", user.User)
		s.Gauge("store_user_share_bytes", "The most that each of the store's largest users may hold.", user.ShareBytes, "user", user.User)
	}
	for _, server := range store.Servers {
		if server.State != "unknown" {
			s.Gauge("store_missing_copies", "The store's files that a server lacks; all of them while it is down.", server.MissingCopies, "server", server.Name, "id", server.Id)
		}
	}
	var problems int64
	for _, finding := range store.Findings {
		problems += exporter.OneIf(finding.Severity == doctor.Problem)
	}
	s.Gauge("store_problems", "The problems of the store that `jobtracker status` shows.", problems)
}
