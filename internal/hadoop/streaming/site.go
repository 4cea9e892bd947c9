package streaming

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/hadoop/mapreduce/conf"
	"example.com/jobtracker/internal/storage/hadoopconf"
)

// site is what Hadoop's site files say. Beside the defaults of jobs, they configure daemons and storage and hold secrets.
type site struct {
	hadoopconf.Config
	dir     string
	forJobs map[string]string
	// warnings are those that the site's own settings cause, which a job's owner can do nothing about.
	warnings []string
}

func readSite() (site, error) {
	config, err := hadoopconf.LoadJobSite(os.Getenv, conf.NewName)
	if err != nil {
		return site{}, &Error{ExitInvalid, err}
	}
	s := site{Config: config, dir: hadoopconf.SiteDir(os.Getenv), forJobs: map[string]string{}}
	if len(s.Names()) > 0 {
		s.pickForJobs()
	}
	return s, nil
}

// notFromSite are settings that a job could have, and that in a site file are meant for something else.
var notFromSite = []string{
	// Storage, which reads them by itself.
	conf.DefaultFS, "dfs.blocksize",
	// Java jobs.
	conf.InputFormat, conf.OutputFormat, conf.MaxSplitSize,
	"io.compression.codecs", "mapred.output.committer.class", "mapreduce.job.map.output.collector.class",
	// The running of Hadoop's own cluster. One of ours has its own roles, limits and webhooks.
	conf.JobTracker, conf.NotifyURL, "mapreduce.job.acl-view-job", "mapreduce.job.acl-modify-job",
	"mapreduce.job.node-label-expression", "mapreduce.map.node-label-expression", "mapreduce.reduce.node-label-expression",
	"mapreduce.job.running.map.limit", "mapreduce.job.running.reduce.limit", "mapreduce.job.max.map",
	"mapreduce.job.local-fs.single-disk-limit.bytes", "mapreduce.task.local-fs.write-limit.bytes",
}

var (
	hadoopsOwn  = lazy.Regexp(`^(dfs|file|fs|ftp|ha|hadoop|httpfs|io|ipc|mapred|mapreduce|net|nfs|rpc|security|ssl|topology|yarn)\.`)
	secretName  = lazy.Regexp(`(?i)secret|passw|passphrase|credential|(pass|pwd|token|key|keys)$`)
	secretValue = lazy.Regexp(`(?i)\$\{|(secret|password|pwd|token|key|sig)=|://[^/]*:[^/]*@`)
)

// pickForJobs takes the settings that shape a job, and the site's own, which commands may read in their environment.
// Of those, it leaves out each that could hold a secret or refer to one.
func (s *site) pickForJobs() {
	settings := map[string]string{}
	for _, name := range s.Names() {
		settings[name] = s.Property(name).Value
	}
	engine, _ := conf.Read(settings) // they are no whole job, so they have faults
	s.warnings = engine.Warnings
	sensitive := s.sensitiveNames()
	for name, value := range settings {
		isSensitive := func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) }
		switch {
		case slices.Contains(notFromSite, name):
		case engine.Knows(name):
			s.forJobs[name] = value
		case !hadoopsOwn().MatchString(name) && !slices.ContainsFunc(sensitive, isSensitive) && !secretValue().MatchString(value):
			s.forJobs[name] = value
		}
	}
}

func (s *site) sensitiveNames() []*regexp.Regexp {
	patterns := []*regexp.Regexp{secretName()}
	for text := range strings.FieldsFuncSeq(s.Property("hadoop.security.sensitive-config-keys").Value, func(c rune) bool { return c == ',' || c <= ' ' }) {
		pattern, err := regexp.Compile(text)
		if err != nil { // Java's syntax is wider, and with no telling what it means, any name may be sensitive
			pattern = regexp.MustCompile("")
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}
