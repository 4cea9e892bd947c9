package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/internal/base/share"
)

const (
	// actionDropped is the action of an entry that stands for others, which there was no room to keep.
	actionDropped = "DropEntries"
	// steps is how finely room is taken. It bounds the times that all users are compared.
	steps = 256
)

// thin joins two files into the newer one's place, within a size. It drops the oldest entries of whoever has most,
// so a user who floods the log pushes out only their own. An entry says whose were dropped.
func thin(older, newer string, size int64) error {
	var usage share.Usage
	err := eachLine(func(owner string, line []byte) { usage.Add(owner, share.Amount{Bytes: int64(len(line))}) }, older, newer)
	if err != nil {
		return err
	}
	excess := map[string]int64{}
	for {
		owner, over := usage.MustGiveUp(share.Amount{Bytes: size})
		if !over {
			break
		}
		held, _ := usage.Held(owner)
		step := min(held.Bytes, size/steps+1)
		excess[owner] += step
		usage.Release(owner, share.Amount{Bytes: step})
	}

	temp := newer + ".tmp"
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	out, dropped := bufio.NewWriter(file), map[string]int{}
	err = eachLine(func(owner string, line []byte) {
		if excess[owner] > 0 {
			excess[owner] -= int64(len(line))
			dropped[owner]++
		} else {
			_, _ = out.Write(line) // Flush reports it.
		}
	}, older, newer)
	for _, owner := range slices.Sorted(maps.Keys(dropped)) {
		_, _ = out.Write(encode(Entry{Time: time.Now().UTC(), User: owner, Action: actionDropped, Subject: fmt.Sprint("the oldest ", dropped[owner]), Outcome: "ok"}))
	}
	if err := errors.Join(err, out.Flush(), file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	if err := os.Rename(temp, newer); err != nil {
		return err
	}
	return os.Remove(older)
}

// ownerOf finds an entry's user without decoding the rest, since thinning must be faster than any flood. All members
// of a role count as one owner, and so do all masters, or a user with many applications would pass for many users.
func ownerOf(line []byte) string {
	_, rest, _ := bytes.Cut(line, []byte(`"user":`))
	var user string
	_ = json.NewDecoder(bytes.NewReader(rest)).Decode(&user) // A damaged line is nobody's.
	if role, _, isMember := strings.Cut(user, " "); isMember {
		return role + " *"
	}
	return user
}

// eachLine reads files that may be missing.
func eachLine(visit func(owner string, line []byte), paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		for in := bufio.NewReaderSize(file, 64<<10); err == nil; {
			var line []byte
			if line, err = in.ReadBytes('\n'); err == nil {
				visit(ownerOf(line), line)
			}
		}
		file.Close()
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}
