package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/node/account"
	"example.com/jobtracker/internal/node/nodemanager"
	"example.com/jobtracker/internal/server"
)

// Mode is the first argument with which the jobtracker program becomes a member with hooks. Changes to them
// come only over the socket that is its standard input, so nothing on the network can make one.
const Mode = "chaos-member"

// maxMessageBytes has room for the routes of the largest cluster.
const maxMessageBytes = 64 << 10

// Disk is how a member's disk misbehaves. The zero value is a sound disk.
type Disk struct {
	// Step limits the fault to one kind of write, and OnlyStore to those of the store.
	Step      string
	OnlyStore bool
	Full      bool
	Delay     time.Duration
	// Hung blocks writes until the hooks are changed.
	Hung bool
	// Fatal kills the process as it is about to write.
	Fatal bool
}

// Hooks is the faults that a member is under.
type Hooks struct {
	Disk       Disk
	ClockShift time.Duration
}

// Counts is what has passed through a member's hooks since it started.
type Counts struct {
	// Steps counts the writes of each kind, and DiskHits those that met a fault.
	Steps    map[string]int64
	DiskHits int64
	// ShiftedReads counts readings of a wrong clock.
	ShiftedReads int64
}

// startup is a member's first message.
type startup struct {
	Config
	Server             bool
	Name, Data, Listen string
	// Credentials is the folder of all credentials, or empty.
	Credentials string
	Join        []string
	Routes      map[string]string
	Hooks       Hooks
}

// request is every later message, and reply answers it.
type (
	request struct {
		Serial int
		Hooks  Hooks
	}
	reply struct {
		Serial int
		Counts Counts
	}
)

func send(socket net.Conn, message any) error { return json.NewEncoder(socket).Encode(message) }

func receive(socket net.Conn, message any) error {
	buffer := make([]byte, maxMessageBytes)
	n, err := socket.Read(buffer)
	if err != nil {
		return err
	}
	return json.Unmarshal(buffer[:n], message)
}

// Main runs a member, and returns its exit status.
func Main() int {
	var start startup
	socket, err := net.FileConn(os.Stdin)
	if err != nil || socket.LocalAddr().Network() != "unixpacket" || receive(socket, &start) != nil {
		fmt.Fprintln(os.Stderr, "this is part of `jobtracker chaos`, and is not for running by hand")
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	h := &hooked{hooks: start.Hooks, counts: Counts{Steps: map[string]int64{}}}
	h.changed.L = &h.mu
	var serving sync.WaitGroup
	serving.Go(func() {
		defer stop()
		h.serve(socket)
	})
	err = start.run(ctx, h)
	socket.Close()
	serving.Wait()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "jobtracker:", err)
		return 1
	}
	return 0
}

func (s *startup) run(ctx context.Context, h *hooked) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	var (
		forServer, forNode string
		tasks              account.Policy
	)
	if s.Secure {
		forServer, forNode = filepath.Join(s.Credentials, pki.ServerDir), filepath.Join(s.Credentials, pki.NodeManagerDir)
		tasks = account.Policy{Fallback: strconv.Itoa(os.Geteuid()), FallbackOnly: true, AllowRoot: true, PassEnv: []string{"*"}, OnlyUsers: []string{account.Everyone}}
	}
	if !s.Server {
		return nodemanager.Run(ctx, nodemanager.Config{
			Name: s.Name, DataDir: s.Data, Listen: s.Listen, Join: s.Join, Logger: log,
			Insecure: !s.Secure, Credentials: forNode, Tasks: tasks,
			CPUs: s.NodeCPUs, MinFreeBytes: 16 << 20,
			Routes: s.Routes, Now: h.now, DiskHook: h.write,
		})
	}
	return server.Run(ctx, server.Config{
		Name: s.Name, DataDir: s.Data, Listen: s.Listen, Join: s.Join, Expect: s.Servers, Log: log,
		Insecure: !s.Secure, Credentials: forServer,
		NodeGrace: s.NodeGrace, SnapshotEntries: s.SnapshotEntries, TrailingEntries: s.TrailingEntries, ElectionTimeout: s.ElectionTimeout,
		Routes: s.Routes, Now: h.now, DiskHook: h.write,
	})
}

// hooked is the inside of a member's hooks.
type hooked struct {
	mu      sync.Mutex
	changed sync.Cond
	hooks   Hooks
	counts  Counts
}

func (h *hooked) serve(socket net.Conn) {
	defer h.set(Hooks{})
	for {
		var next request
		if receive(socket, &next) != nil || send(socket, reply{next.Serial, h.set(next.Hooks)}) != nil {
			return
		}
	}
}

func (h *hooked) set(hooks Hooks) Counts {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hooks = hooks
	h.changed.Broadcast()
	counts := h.counts
	counts.Steps = maps.Clone(counts.Steps)
	return counts
}

func (h *hooked) now() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.hooks.ClockShift != 0 {
		h.counts.ShiftedReads++
	}
	// Without its monotonic reading, so that whatever measures time by this clock sees the jump.
	return time.Now().Round(0).Add(h.hooks.ClockShift)
}

func (h *hooked) write(step string) error {
	disk := h.awaitDisk(step)
	time.Sleep(disk.Delay)
	if disk.Fatal {
		fmt.Fprintln(os.Stderr, "killed on order at the step", step)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	if disk.Full {
		return syscall.ENOSPC
	}
	return nil
}

func (h *hooked) awaitDisk(step string) Disk {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts.Steps[step]++
	disk := h.hooks.Disk
	if disk == (Disk{}) || disk.Step != "" && disk.Step != step || disk.OnlyStore && !isStoreStep(step) {
		return Disk{}
	}
	h.counts.DiskHits++
	for h.hooks.Disk.Hung {
		h.changed.Wait()
	}
	return disk
}
