package streaming

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"example.com/jobtracker/internal/hadoopconf"
	"example.com/jobtracker/internal/lazy"
	"example.com/jobtracker/internal/mapreduce/conf"
)

// siteFiles are in the order in which Hadoop Streaming loads them, the weakest first.
var siteFiles = []string{"core-site.xml", "mapred-site.xml", "yarn-site.xml", "hdfs-site.xml"}

// site is what Hadoop's site files say. Beside the defaults of jobs, they configure daemons and storage and hold secrets.
type site struct {
	dir      string
	settings map[string]string // all of them, for ${name}
	final    map[string]string // the file that makes a setting final
	forJobs  map[string]string
	// warnings are those that the site's own settings cause, which a job's owner can do nothing about.
	warnings []string
}

func readSite() (site, error) {
	s := site{dir: hadoopconf.SiteDir(os.Getenv), settings: map[string]string{}, final: map[string]string{}, forJobs: map[string]string{}}
	if s.dir == "" {
		return s, nil
	}
	for _, file := range siteFiles {
		path := filepath.Join(s.dir, file)
		properties, err := hadoopconf.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s, &Error{ExitInvalid, err}
		}
		for _, property := range properties {
			if name := conf.NewName(property.Name); s.final[name] == "" {
				if s.settings[name] = property.Value; property.Final {
					s.final[name] = path
				}
			}
		}
	}
	s.pickForJobs()
	return s, nil
}

// notFromSite are settings that a job could have, and that in a site file are meant for something else: storage,
// which reads them by itself, Hadoop 1's daemon, or Java jobs.
var notFromSite = []string{
	conf.DefaultFS, "dfs.blocksize", conf.JobTracker, conf.InputFormat, conf.OutputFormat, conf.MaxSplitSize,
	"io.compression.codecs", "mapred.output.committer.class", "mapreduce.job.acl-view-job", "mapreduce.job.acl-modify-job",
}

var (
	hadoopsOwn  = lazy.Regexp(`^(dfs|file|fs|ftp|ha|hadoop|httpfs|io|ipc|mapred|mapreduce|net|nfs|rpc|security|ssl|topology|yarn)\.`)
	secretName  = lazy.Regexp(`(?i)secret|passw|passphrase|credential|(pass|pwd|token|key|keys)$`)
	secretValue = lazy.Regexp(`(?i)\$\{|(secret|password|pwd|token|key|sig)=|://[^/]*:[^/]*@`)
)

// pickForJobs takes the settings that shape a job, and the site's own, which commands may read in their environment.
// Of those, it leaves out each that could hold a secret or refer to one.
func (s *site) pickForJobs() {
	engine, _ := conf.Read(s.settings) // they are no whole job, so they have faults
	s.warnings = engine.Warnings
	sensitive := s.sensitiveNames()
	for name, value := range s.settings {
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
	for text := range strings.FieldsFuncSeq(s.settings["hadoop.security.sensitive-config-keys"], func(c rune) bool { return c == ',' || c <= ' ' }) {
		pattern, err := regexp.Compile(text)
		if err != nil { // Java's syntax is wider, and with no telling what it means, any name may be sensitive
			pattern = regexp.MustCompile("")
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}
