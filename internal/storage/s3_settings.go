package storage

import (
	"slices"
	"strings"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

// s3aSettings is the settings of Hadoop's S3 connector for one bucket. Their names lack the prefix fs.s3a.
// Those of the older s3n and of Amazon EMR's s3 count too, since all three schemes are one store here.
type s3aSettings struct {
	conf   hadoopconf.Config
	bucket string
}

var otherS3Names = map[string][]string{
	algorithmSetting: {"server-side-encryption-algorithm"},
	keySetting:       {"server-side-encryption.key", "server-side-encryption-key", "serverSideEncryption.kms.keyId"},
	aclSetting:       {"canned.acl"},
}

func (s s3aSettings) forBucket(name string) string { return "fs.s3a.bucket." + s.bucket + "." + name }

// prefixes gives the bucket's own, and then those for all buckets.
func (s s3aSettings) prefixes() [][]string {
	return [][]string{{s.forBucket(""), s.forBucket("fs.s3a."), "fs.s3.bucket." + s.bucket + "."}, {"fs.s3a.", "fs.s3n.", "fs.s3."}}
}

// find gives the value that counts, and whether it comes from Client.Settings.
func (s s3aSettings) find(name string) (value string, given bool) {
	for _, prefixes := range s.prefixes() {
		var found []string
		for _, prefix := range prefixes {
			for _, name := range append([]string{name}, otherS3Names[name]...) {
				if s.conf.Has(prefix + name) {
					found = append(found, prefix+name)
				}
			}
		}
		if i := slices.IndexFunc(found, s.conf.Overridden); i >= 0 {
			return s.conf.Get(found[i]), true
		} else if len(found) > 0 {
			return s.conf.Get(found[0]), false
		}
	}
	return "", false
}

// algorithm is how objects are encrypted, be it said in Hadoop's way or with EMR's switch.
func (s s3aSettings) algorithm() string {
	switch named := s.get(algorithmSetting); {
	case named != "" || s.isOff("enableServerSideEncryption"):
		return named
	case s.get(keySetting) != "":
		return "SSE-KMS"
	}
	return "AES256"
}

func (s s3aSettings) get(name string) string {
	value, _ := s.find(name)
	return value
}

// over puts a value from AWS's own settings between Client.Settings and the site files.
func (s s3aSettings) over(name, fromAWS string) string {
	if value, given := s.find(name); given || fromAWS == "" {
		return value
	}
	return fromAWS
}

func (s s3aSettings) isOn(name string) (bool, error) { return switchValue("fs.s3a."+name, s.get(name)) }

// isOff is for a switch that protects data, whose every other value counts as on.
func (s s3aSettings) isOff(name string) bool {
	on, err := s.isOn(name)
	return !on && err == nil
}

// under lists the settings whose names begin with start.
func (s s3aSettings) under(start string) (names []string) {
	for _, full := range s.conf.Names() {
		for _, prefix := range slices.Concat(s.prefixes()...) {
			if name, ok := strings.CutPrefix(full, prefix); ok && strings.HasPrefix(name, start) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}
