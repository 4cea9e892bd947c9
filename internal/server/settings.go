package server

import "strings"

// overruled names this server's settings that differ from the leader's, which are the ones in force.
// They are not refused at the start, since a setting is changed one server at a time.
func (s *server) overruled() string {
	own, inForce := s.leadership.Settings, s.machine.View().Meta().Settings
	if inForce == nil {
		return ""
	}
	var flags []string
	note := func(flag string, differs bool) {
		if differs {
			flags = append(flags, flag)
		}
	}
	note("--archive", own.Archive != inForce.Archive)
	note("--max-unfinished-jobs", own.MaxUnfinishedJobs != inForce.MaxUnfinishedJobs)
	note("--retain-for", own.RetainMillis != inForce.RetainMillis)
	note("--retain-jobs", own.RetainJobs != inForce.RetainJobs)
	// Its default follows each server's disk.
	note("--retain-size", own.RetainBytes != inForce.RetainBytes && (s.RetainBytes != 0 || inForce.RetainBytes > DefaultRetainBytes))
	return strings.Join(flags, " and ")
}
