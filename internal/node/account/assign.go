package account

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"example.com/jobtracker/internal/base/lazy"
	"example.com/jobtracker/internal/daemon/datadir"
	"example.com/jobtracker/internal/executor"
	"example.com/jobtracker/internal/executor/passwd"
)

// namePrefix keeps a user who is called admin or docker from what sudoers grants to an account or a group of that name.
const namePrefix = "jt-"

// Spare IDs are for a node that cannot use the cluster's: a container that has only 65,536, or a system that has
// given that ID away. They lie far above where useradd begins, and below those that systemd reserves.
const (
	firstSpareID = 40_000
	spareIDs     = 20_000
)

// portableName leaves the names that are all digits to the users whose own name will not do.
var portableName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9._-]{0,28}$`)

// assign makes up the account of a user who has none.
func (a *Accounts) assign(ctx context.Context, user string, assigned uint32) (Account, error) {
	id, err := a.usableID(ctx, assigned)
	if err != nil {
		return Account{}, err
	}
	name := fmt.Sprint(namePrefix, id)
	if portableName().MatchString(user) {
		if taken, _, err := lookup(ctx, namePrefix+user); errors.Is(err, errUnknown) || err == nil && taken.Uid == fmt.Sprint(id) {
			name = namePrefix + user
		} else if err != nil {
			return Account{}, err
		}
	}
	env := slices.DeleteFunc(slices.Clone(a.inherited), func(entry string) bool {
		variable, _, _ := strings.Cut(entry, "=")
		return variable == "HOME" || variable == "USER" || variable == "LOGNAME"
	})
	return Account{Name: name, Credential: credentialOf(id), Env: append(env, "USER="+name, "LOGNAME="+name), Assigned: true}, nil
}

// Assigned returns the user of each ID that For has given to one with no account. A nil Accounts has given none.
func (a *Accounts) Assigned() map[uint32]string {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.assigned)
}

func credentialOf(id uint32) *syscall.Credential {
	return &syscall.Credential{Uid: id, Gid: id, Groups: []uint32{id}}
}

// usableID gives the assigned ID, or else a spare one that stands for it on this node for good.
func (a *Accounts) usableID(ctx context.Context, assigned uint32) (uint32, error) {
	if mayActAs(assigned) {
		if free, err := isFree(ctx, assigned); free || err != nil {
			return assigned, err
		}
	}
	for i := range uint32(spareIDs) {
		id := firstSpareID + (assigned+i)%spareIDs
		if !mayActAs(id) {
			break
		}
		free, err := isFree(ctx, id)
		if free {
			free, err = a.claimSpare(id, assigned)
		}
		if free || err != nil {
			return id, err
		}
	}
	return 0, fmt.Errorf("this system lets no task run as ID %d, nor as one from %d to %d; give its container those IDs, or name an account with --task-user",
		assigned, firstSpareID, firstSpareID+spareIDs-1)
}

func mayActAs(id uint32) bool {
	return executor.As(credentialOf(id), func() error { return nil }) == nil
}

// isFree reports whether the system has no account and no group with an ID, other than ours.
func isFree(ctx context.Context, id uint32) (bool, error) {
	if found, _, err := lookup(ctx, fmt.Sprint(id)); !errors.Is(err, errUnknown) {
		return err == nil && found.Name == passwd.Comment, err
	}
	group, err := groupName(ctx, fmt.Sprint(id))
	if errors.Is(err, errUnknown) {
		return true, nil
	}
	return err == nil && strings.HasPrefix(group, namePrefix), err
}

// claimSpare reports whether a spare ID stands for an assigned one, which it does if it stood for no other.
// The record is a link, since making one is atomic and fails if it is there.
func (a *Accounts) claimSpare(spare, assigned uint32) (bool, error) {
	path, want := filepath.Join(a.spareDir, strconv.Itoa(int(spare))), fmt.Sprint(assigned)
	if err := os.MkdirAll(a.spareDir, 0o700); err != nil {
		return false, err
	}
	err := os.Symlink(want, path)
	if errors.Is(err, fs.ErrExist) {
		holder, err := os.Readlink(path)
		return holder == want, err
	} else if err != nil {
		return false, err
	}
	return true, errors.Join(datadir.SyncDir(a.spareDir), datadir.SyncDir(filepath.Dir(a.spareDir)))
}
