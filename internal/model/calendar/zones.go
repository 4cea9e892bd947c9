package calendar

import (
	"archive/zip"
	_ "embed"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"example.com/jobtracker/internal/base/suggest"
)

// zoneFiles is release 2025c of IANA's time zone database, which is in the public domain, as Go's distribution
// packs it. `make zones` renews it. The system's own files are never read, so that every server finds the same slots.
//
//go:embed zones.zip
var zoneFiles string

var zoneArchive = sync.OnceValue(func() *zip.Reader {
	archive, _ := zip.NewReader(strings.NewReader(zoneFiles), int64(len(zoneFiles))) // A test reads every zone.
	return archive
})

// loadedZones is by the folded name, so it is no larger than the archive.
var loadedZones sync.Map

// Zones returns the names of all zones.
func Zones() (names []string) {
	for _, file := range zoneArchive().File {
		names = append(names, file.Name)
	}
	return names
}

// Zone returns a time zone by its name, in any letter case. No name means UTC.
func Zone(name string) (*time.Location, error) {
	folded := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(name), " ", "_"))
	if folded == "" {
		return time.UTC, nil
	}
	if zone, loaded := loadedZones.Load(folded); loaded {
		return zone.(*time.Location), nil
	}
	for _, known := range Zones() {
		if strings.EqualFold(known, folded) {
			return loadZone(known, folded)
		}
	}
	return nil, unknownZone(name)
}

func loadZone(name, folded string) (*time.Location, error) {
	data, err := fs.ReadFile(zoneArchive(), name)
	if err != nil {
		return nil, err
	}
	zone, err := time.LoadLocationFromTZData(name, data)
	if err == nil {
		loadedZones.Store(folded, zone)
	}
	return zone, err
}

func unknownZone(name string) error {
	meant := suggest.Nearest(name, Zones())
	for _, known := range Zones() {
		if strings.EqualFold(path.Base(known), strings.ReplaceAll(name, " ", "_")) {
			meant = known
			break
		}
	}
	if meant != "" {
		return fmt.Errorf("%.64q is not a time zone; did you mean %q?", name, meant)
	}
	return fmt.Errorf("%.64q is not a time zone; name one like Europe/Berlin, America/New_York or UTC", name)
}
