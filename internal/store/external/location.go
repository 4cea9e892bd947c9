package external

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/storage"
)

// CheckLocation refuses a --store that cannot be meant, without touching it. Its errors repeat no credential.
func CheckLocation(location, dataDir string) error {
	scheme, _, hasColon := strings.Cut(location, ":")
	switch {
	case location == "":
		return nil
	case hasColon && !strings.Contains(scheme, "/") && !storage.IsURL(location):
		return errors.New("it is neither a folder nor a URL; write /PATH, s3://BUCKET/PATH or hdfs://NAMENODE/PATH")
	case storage.IsURL(location) && strings.ContainsAny(location, "@?#"):
		return errors.New("its URL is shown to users, so it cannot hold credentials or a query; give each server those in its environment")
	}
	places, err := Open(location)
	if err != nil {
		return err
	}
	defer places.Close()
	own, err := filepath.Abs(dataDir)
	if err != nil {
		return err
	}
	if (storage.Path{Scheme: storage.SchemeFile, Name: own}).Contains(*places.root) {
		return fmt.Errorf("%s lies in --data-dir, and would be lost with this server; name a folder that all servers share", places.root.Name)
	}
	return nil
}
