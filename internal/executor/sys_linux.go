package executor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/jobtracker/internal/executor/proc"
)

func pipeCloseOnExec() (fds [2]int, err error) {
	err = syscall.Pipe2(fds[:], syscall.O_CLOEXEC)
	return fds, err
}

// Peer gives the process and the user at the other end of a Unix socket, or zeros.
func Peer(conn net.Conn) (pid int, uid uint32) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // fails only on a closed connection
			if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
				pid, uid = int(peer.Pid), peer.Uid
			}
		})
	}
	return pid, uid
}

// holdMoreThan counts shared pages once, but only when the quick sum is too high.
func holdMoreThan(pids []int, bytes int64) bool {
	return proc.Resident(pids) > bytes && proc.Proportional(pids) > bytes
}

// As calls work with no more rights to files than an account has; with nil, it just calls it. Only root may
// name an account. The rights belong to one thread, so goroutines that work starts do not have them.
//
// Only the IDs that files are checked against change, so the account's processes can neither signal nor trace the thread.
func As(account *syscall.Credential, work func() error) error {
	if account == nil {
		return work()
	}
	ownGroups, err := unix.Getgroups()
	if err != nil {
		return Fault(err)
	}
	groups := make([]int, len(account.Groups))
	for i, group := range account.Groups {
		groups[i] = int(group)
	}
	runtime.LockOSThread()
	defer func() {
		if err := setFileIDs(os.Geteuid(), os.Getegid(), ownGroups); err != nil {
			panic(fmt.Sprintf("cannot take back this process's own rights: %v", err))
		}
		runtime.UnlockOSThread()
	}()
	if err := setFileIDs(int(account.Uid), int(account.Gid), groups); err != nil {
		return Fault(fmt.Errorf("cannot act as user %d: %w", account.Uid, err))
	}
	return work()
}

// setFileIDs changes this thread alone, which unix.Setgroups does and syscall.Setgroups does not.
func setFileIDs(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil && os.Geteuid() != uid {
		return err
	}
	// These two calls never report a failure, but return the ID that was in force.
	_, _ = unix.SetfsgidRetGid(gid)
	_, _ = unix.SetfsuidRetUid(uid)
	nowGID, _ := unix.SetfsgidRetGid(gid)
	nowUID, _ := unix.SetfsuidRetUid(uid)
	if nowGID != gid || nowUID != uid {
		return errors.New("the kernel does not allow it")
	}
	return nil
}

// openForPassing opens a folder that may be entered but not listed.
const openForPassing = unix.O_PATH
