package cli

import (
	"cmp"
	"fmt"
	"strings"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/base/terminal"
	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/model/describe"
)

// addStoreRows takes nil from a server of cluster version 1.
func addStoreRows(table *terminal.Table, store *api.StoreStatus) {
	if store == nil {
		table.Field("Store", "unknown, since the server that answers runs an older release")
		return
	}
	where := cmp.Or(unlessZero("at %s", store.Location), "on the servers' disks")
	table.Field("Store", fmt.Sprintf("%s of %s, %s", units.Bytes(store.SizeBytes), units.Bytes(store.LimitBytes), where))
	holds := describeKinds(store.ShippedBytes, store.LogBytes, store.ResultBytes, store.InputBytes)
	if store.ShippedOnly {
		holds = joinPresent("; ", holds, "logs and results need cluster version 2")
	} else if store.Partial {
		holds = joinPresent("; ", holds, "only the leader counts the newest logs and results")
	}
	table.Field("Holds", holds)

	var waiting []string
	if store.UnmovedFiles > 0 {
		waiting = append(waiting, fmt.Sprintf("%s (%s) to be moved", describe.Plural(store.UnmovedFiles, "file"), units.Bytes(store.UnmovedBytes)))
	}
	if store.WaitingRows > 0 {
		waiting = append(waiting, "the rows of "+describe.Plural(store.WaitingRows, "attempt"))
	}
	table.Field("Waiting", strings.Join(waiting, ", "))
	table.Field("Copies", describeCopies(store))
}

// describeKinds leaves out the kinds of which there is nothing.
func describeKinds(shipped, logs, results, input int64) string {
	return joinPresent(", ", unlessZero("%s of shipped files", size(shipped)), unlessZero("%s of logs", size(logs)),
		unlessZero("%s of results", size(results)), unlessZero("%s of standard input", size(input)))
}

func describeCopies(store *api.StoreStatus) terminal.Cell {
	parts := []string{unlessZero("%d lost", store.LostFiles)}
	for _, server := range store.Servers {
		if server.State == "unknown" {
			parts = append(parts, server.Name+" does not say")
		} else if server.MissingCopies > 0 {
			parts = append(parts, fmt.Sprintf("%d missing on %s", server.MissingCopies, server.Name))
		}
	}
	if text := joinPresent(", ", parts...); text != "" {
		return terminal.Cell{Text: text, Colour: terminal.Yellow}
	}
	return terminal.Cell{Text: "none is missing"}
}

func storeUserTable(store *api.StoreStatus) *terminal.Table {
	table := terminal.NewTable("USER", "IN THE STORE", "SHARE", "LOGS", "RESULTS")
	for _, user := range store.Users {
		table.Row(user.User, units.Bytes(user.SizeBytes), units.Bytes(user.ShareBytes), size(user.LogBytes), size(user.ResultBytes))
	}
	if store.OtherUsers > 0 {
		table.Row(fmt.Sprintf("and %d more", store.OtherUsers), "", "", "", "")
	}
	return table
}
