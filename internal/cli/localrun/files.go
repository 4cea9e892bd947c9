package localrun

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/storage/bundle"
)

// packedFiles holds what each local file has become, so that a folder that all steps ship is packed once.
type packedFiles map[packedSource]executor.File

type packedSource struct {
	path   string
	unpack bool
}

// gather packs folders as a submission would, so that tasks find the same here as on a cluster.
func (p packedFiles) gather(shipped []client.File, scratch string) (files []executor.File, err error) {
	names := map[string]bool{}
	for _, file := range shipped {
		path, err := filepath.Abs(file.Path)
		if err != nil {
			return nil, err
		}
		name := cmp.Or(file.Name, filepath.Base(path))
		if names[name] {
			return nil, fmt.Errorf("two files are named %q; give one an alias, as in %s#other", name, file.Path)
		}
		names[name] = true
		packed, known := p[packedSource{path, file.Unpack}]
		if !known {
			if packed, err = pack(file, path, filepath.Join(scratch, strconv.Itoa(len(p)))); err != nil {
				return nil, err
			}
			p[packedSource{path, file.Unpack}] = packed
		}
		packed.Name = name
		files = append(files, packed)
	}
	return files, nil
}

// pack leaves a file where it is, and writes a folder to a spare path.
func pack(file client.File, path, spare string) (executor.File, error) {
	content, err := bundle.Open(file.Path, file.Unpack)
	if err != nil {
		return executor.File{}, err
	}
	defer content.Close()
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		path, err = spare, save(spare, content.Reader())
	}
	return executor.File{Path: path, Executable: content.Executable, Archive: content.Format != ""}, err
}

func save(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}

// itemList hands out the lines of an array's list. Tasks start in order, so it reads the list once, and keeps
// only the lines of tasks that have not finished. It is safe for concurrent use.
type itemList struct {
	mu         sync.Mutex
	lines      *bufio.Scanner
	read       int64
	unfinished map[int64]string
}

func newItemList(list io.Reader) *itemList {
	lines := bufio.NewScanner(list)
	lines.Buffer(nil, 1<<20) // bundle.OpenItems has refused longer lines
	return &itemList{lines: lines, unfinished: map[int64]string{}}
}

// item returns a line, counted from 1.
func (l *itemList) item(index int64) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.read < index {
		if !l.lines.Scan() {
			return "", fmt.Errorf("cannot read item %d of the list: %w", index, cmp.Or(l.lines.Err(), io.ErrUnexpectedEOF))
		}
		l.read++
		l.unfinished[l.read] = l.lines.Text()
	}
	return l.unfinished[index], nil
}

func (l *itemList) forget(index int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.unfinished, index)
}
