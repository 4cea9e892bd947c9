package account

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

var errUnknown = errors.New("no such account")

// lookup takes a name or a number. A static binary reads only /etc/passwd, so it asks getent about the rest, such as LDAP's.
func lookup(ctx context.Context, name string) (*user.User, *syscall.Credential, error) {
	found, err := user.Lookup(name)
	if err != nil {
		found, err = user.LookupId(name)
	}
	var groups []string
	if err == nil {
		groups, err = found.GroupIds()
	} else {
		found, groups, err = askSystem(ctx, name)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot look up the account %q: %w", name, err)
	}
	var ids []uint32
	for _, text := range append([]string{found.Uid, found.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, nil, fmt.Errorf("the account %q has the ID %q, which is not a number", name, text)
		}
		ids = append(ids, uint32(id))
	}
	return found, &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

func askSystem(ctx context.Context, name string) (*user.User, []string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	fields, err := getent(ctx, "passwd", name)
	if err != nil {
		return nil, nil, err
	} else if len(fields) != 7 {
		return nil, nil, errors.New("getent gives no account")
	}
	groups, err := exec.CommandContext(ctx, "id", "-G", "--", fields[0]).Output()
	return &user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], Name: fields[4], HomeDir: fields[5]}, strings.Fields(string(groups)), err
}

// groupName gives the name of the group with an ID.
func groupName(ctx context.Context, id string) (string, error) {
	if group, err := user.LookupGroupId(id); err == nil {
		return group.Name, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	fields, err := getent(ctx, "group", id)
	if err != nil {
		return "", err
	}
	return fields[0], nil
}

func getent(ctx context.Context, database, key string) (fields []string, err error) {
	const notFound = 2 // its exit status
	if strings.HasPrefix(key, "-") || strings.ContainsRune(key, 0) {
		return nil, errUnknown
	}
	line, err := exec.CommandContext(ctx, "getent", database, key).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); errors.Is(err, exec.ErrNotFound) || ok && exit.ExitCode() == notFound {
		return nil, errUnknown
	} else if err != nil {
		return nil, fmt.Errorf("getent gives no answer: %w", err)
	}
	return strings.Split(strings.TrimSpace(string(line)), ":"), nil
}
