// Package resultfile lists and reads results in the terms of the API's ResultService. Servers and the local runner list
// through it, and the SDK, the download route and the pages read one file through it.
package resultfile

import (
	"cmp"
	"errors"
	"iter"
	"path"
	"slices"
	"sort"
	"strconv"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/pattern"
)

const (
	// MaxParts and MaxReadBytes bound one call of ReadResults.
	MaxParts     = 1000
	MaxReadBytes = 2 << 20
	// pageBytes and maxScanned end a page early. One task's files are never split.
	pageBytes  = 1 << 20
	maxScanned = 100_000
	maxNamed   = 5
)

// ErrBadToken means that no page gave a request's token.
var ErrBadToken = errors.New("not a page token")

// Tasks is the tasks of one job. A position counts them from 0.
type Tasks struct {
	Count int64
	// Indexes yields the indexes, which rise, from a position on.
	Indexes func(position int64) iter.Seq[int64]
	// Results returns nil for a task that has not succeeded.
	Results func(position, index int64) (*api.TaskResults, error)
	// BeforeMatch is called before each match of a pattern, which can be costly. Its error ends the listing.
	BeforeMatch func() error
}

// List returns a page that looks at up to limit succeeded tasks. The caller has checked the ranges and the patterns.
func List(r *api.ListResultsRequest, limit int, tasks Tasks) (*api.ListResultsResponse, error) {
	position, err := firstPosition(r, tasks)
	if err != nil {
		return nil, err
	}
	page, looked, size, end := &api.ListResultsResponse{}, 0, 0, position+maxScanned
	for index := range tasks.Indexes(position) {
		if position >= tasks.Count || len(r.Tasks) > 0 && index > r.Tasks[len(r.Tasks)-1].Last {
			break
		}
		if looked == limit || size >= pageBytes || position == end {
			page.NextPageToken = strconv.FormatInt(position, 10)
			break
		}
		position++
		if len(r.Tasks) > 0 && !Covers(r.Tasks, index) {
			continue
		}
		results, err := tasks.Results(position-1, index)
		if err != nil {
			return nil, err
		}
		if results == nil {
			page.UnsucceededTasks++
			if len(page.UnsucceededIndexes) < maxNamed {
				page.UnsucceededIndexes = append(page.UnsucceededIndexes, index)
			}
			continue
		}
		// Before the patterns, since it stands for the work done too.
		looked, size = looked+1, size+proto.Size(results)
		if err := narrow(results, r, tasks.BeforeMatch); err != nil {
			return nil, err
		}
		if len(results.Files) > 0 || results.PendingFiles != 0 || results.UnkeptFiles != 0 || results.SkippedFiles != 0 {
			page.Tasks = append(page.Tasks, results)
		}
	}
	return page, nil
}

func firstPosition(r *api.ListResultsRequest, tasks Tasks) (int64, error) {
	if r.PageToken != "" {
		position, err := strconv.ParseInt(r.PageToken, 10, 64)
		if err != nil || position < 0 || position > tasks.Count {
			return 0, ErrBadToken
		}
		return position, nil
	}
	if len(r.Tasks) == 0 {
		return 0, nil
	}
	return int64(sort.Search(int(tasks.Count), func(position int) bool {
		for index := range tasks.Indexes(int64(position)) {
			return index >= r.Tasks[0].First
		}
		return true
	})), nil
}

// Covers reports whether rising ranges hold an index.
func Covers(ranges []*api.Array_Range, index int64) bool {
	i, _ := slices.BinarySearchFunc(ranges, index, func(r *api.Array_Range, index int64) int { return cmp.Compare(r.Last, index) })
	return i < len(ranges) && index >= ranges[i].First && (index-ranges[i].First)%cmp.Or(ranges[i].Step, 1) == 0
}

// narrow leaves the files that a request asks for.
func narrow(results *api.TaskResults, r *api.ListResultsRequest, beforeMatch func() error) error {
	if r.Path != "" {
		results.Files = slices.DeleteFunc(results.Files, func(file *api.ResultFile) bool { return file.Path != r.Path })
	}
	if len(r.Patterns) == 0 {
		return nil
	}
	// wanted also has the folders above a match, whose modes may close it to others.
	wanted := map[string]bool{}
	for _, file := range results.Files {
		for _, p := range r.Patterns {
			if err := beforeMatch(); err != nil {
				return err
			}
			if pattern.Matches(p, file.Path) {
				for name := file.Path; !wanted[name]; name = path.Dir(name) {
					wanted[name] = true
				}
				break
			}
		}
	}
	results.Files = slices.DeleteFunc(results.Files, func(file *api.ResultFile) bool { return !wanted[file.Path] })
	if namesOnly(r.Patterns, results.Files) {
		results.PendingFiles, results.UnkeptFiles, results.SkippedFiles = 0, 0, 0
		results.UnkeptReason, results.UnkeptPaths, results.SkippedPaths = "", nil, nil
	}
	return nil
}

// namesOnly reports whether each pattern names one of these files, so that none can match a file that is missing.
func namesOnly(patterns []string, files []*api.ResultFile) bool {
	for _, p := range patterns {
		name := path.Clean(p)
		isNamed := func(file *api.ResultFile) bool { return file.Path == name && file.Kind != api.ResultFile_FOLDER }
		if !pattern.IsPlain(p) || !slices.ContainsFunc(files, isNamed) {
			return false
		}
	}
	return true
}
