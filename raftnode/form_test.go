package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

func (c *cluster) checkOneCluster() {
	c.t.Helper()
	for _, s := range c.running() {
		<-s.Formed()
		if got, want := s.cfg.Dir.ClusterID(), c.leader().Status().ClusterID; got != want {
			c.t.Errorf("%s is in cluster %q, and the leader in %q", s.name, got, want)
		}
	}
}

func TestFormsOnlyWhenAllExpectedServersAreThere(t *testing.T) {
	t.Parallel()
	c := plan(t, 3, nil)
	c.servers[2].start()
	c.servers[0].start()
	c.servers[0].awaitLog(`waiting for 3 servers to form a cluster; so far there are [\"s1\" \"s3\"]; ` + c.servers[1].front.address() + " does not answer")
	if got := c.servers[0].Status().State; got != Forming {
		t.Errorf("state = %s", got)
	}
	c.servers[1].start()
	c.awaitVoters(c.servers...)
	c.checkOneCluster()
}

func TestFormsWhenAllKnowOnlyTheFirstServer(t *testing.T) {
	t.Parallel()
	c := start(t, 3, func(cfg *Config) { cfg.Join = cfg.Join[:1] })
	c.awaitVoters(c.servers...)
}

func TestDoesNotFormFromAmbiguousServers(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*cluster){
		"s3 has --expect 5, and this one 3": func(c *cluster) { c.servers[2].tune = func(cfg *Config) { cfg.Expect = 5 } },
		"its own --name":                    func(c *cluster) { c.servers[2].name = "s2" },
		"exactly 3 empty servers":           func(c *cluster) { c.add("s4") },
		"may hold a cluster already": func(c *cluster) {
			c.expect, c.servers[1].name, c.servers[2].name = 1, "", ""
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			c := plan(t, 3, nil)
			spoil(c)
			first := c.servers[0]
			// Nobody can promise before everyone is there.
			for _, s := range c.servers {
				if s.name != "" {
					s.breakDisk(func() error { return syscall.ENOSPC })
					s.start()
				}
			}
			first.stop()
			first.mendDisk()
			first.start()
			first.awaitLog(want)
			if first.promise.Load() != nil || first.Status().State != Forming {
				t.Errorf("status = %+v", first.Status())
			}
		})
	}
}

func TestFormingSurvivesACrashAtEachWrite(t *testing.T) {
	t.Parallel()
	// The writes are the promise, the term, the first entry and the next term or vote.
	for writes := range int64(4) {
		for _, wiped := range []bool{false, true} {
			if wiped && writes > 1 {
				continue
			}
			t.Run("", func(t *testing.T) {
				t.Parallel()
				c := plan(t, 3, nil)
				victim := c.servers[0]
				var done atomic.Int64
				victim.breakDisk(func() error {
					if done.Add(1) > writes {
						return syscall.EIO
					}
					return nil
				})
				for _, s := range c.servers {
					s.start()
				}
				eventually(t, "the write fails", func() bool { return done.Load() > writes })
				if victim.crash(); wiped {
					victim.wipe()
				}
				victim.mendDisk()
				victim.start()
				c.write(1)
				c.awaitVoters(c.servers...)
				c.checkOneCluster()
				c.converge()
			})
		}
	}
}

func TestPromiseIsKeptAgainstOtherServers(t *testing.T) {
	t.Parallel()
	c := plan(t, 3, nil)
	first := c.servers[0]
	first.start()
	promised := founders{first.network.LocalAddr(), target("gone1@x", "127.0.0.1:1"), target("gone2@x", "127.0.0.1:1")}
	if err := first.disk.Set(keyPromise, must(json.Marshal(promised))); err != nil {
		t.Fatal(err)
	}
	first.stop()
	for _, s := range c.servers {
		s.start()
	}
	first.awaitLog("with which this server agreed to form a cluster")
	c.servers[1].awaitLog("to agree to form the cluster")
}

func TestNeverFormsASecondTime(t *testing.T) {
	t.Parallel()
	c := start(t, 3, nil)
	survivor := c.servers[0]
	clusterID := survivor.Status().ClusterID
	c.servers[1].wipe()
	c.servers[2].wipe()
	c.add("s4")
	for _, s := range c.servers[1:] {
		s.start()
	}
	for _, s := range c.servers[1:] {
		<-s.Formed()
		if got := s.Status(); got.ClusterID != clusterID || got.State != Joining || len(got.Servers) != 0 {
			t.Errorf("%s: %+v", s.name, got)
		}
	}
}

func TestNewServerVotesOnlyOnceCaughtUpAndReady(t *testing.T) {
	t.Parallel()
	c := start(t, 1, nil)
	c.write(10)
	var ready atomic.Bool
	added := c.add("s2")
	added.tune = func(cfg *Config) {
		state, want := cfg.StateMachine.(*journal), len(c.acknowledged)
		cfg.Expect = 0
		cfg.Ready = func(context.Context) error {
			if got := len(state.list()); got < want {
				t.Errorf("Ready was asked with %d of %d commands applied", got, want)
			}
			if !ready.Load() {
				return errors.New("files are lacking")
			}
			return nil
		}
	}
	added.start()
	added.awaitLog("files are lacking")
	c.write(1)
	c.converge()
	if servers := c.leader().Servers(); len(servers) != 2 || servers[1].Voter || added.Status().State != Joining {
		t.Errorf("before it is ready: %+v", servers)
	}
	ready.Store(true)
	c.awaitVoters(c.servers...)
}

func TestWipedServerReplacesItsOldEntry(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testing.T, *server){
		"same name and address": func(*testing.T, *server) {},
		"same name":             func(t *testing.T, s *server) { s.front = newFront(t, nil) },
		"same address":          func(_ *testing.T, s *server) { s.name = "renamed" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, 3, func(cfg *Config) { cfg.TrailingEntries = 2 })
			c.write(10)
			for _, s := range c.servers {
				if err := s.Snapshot(); err != nil {
					t.Fatal(err)
				}
			}
			victim := c.leader()
			victim.wipe()
			change(t, victim)
			victim.start()
			c.awaitVoters(c.servers...)
			c.others(victim)[0].crash()
			c.write(1)
			c.converge()
		})
	}
}

func TestSecondServerWithARunningOnesNameIsKeptOut(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	founders := slices.Clone(c.servers)
	twin := c.add(c.others(c.leader())[0].name)
	twin.start()
	twin.awaitLog("give this one another --name")
	c.awaitVoters(founders...)
}

func TestAddressesAreFollowed(t *testing.T) {
	t.Parallel()
	c := start(t, 3, nil)
	one := c.others(c.leader())[0]
	one.crash()
	one.front = newFront(t, nil)
	one.start()
	c.awaitVoters(c.servers...)

	for name, move := range map[string]func(){
		"all new": func() {
			for _, s := range c.servers {
				s.front = newFront(t, nil)
			}
		},
		"swapped": func() {
			s := c.servers
			s[0].front, s[1].front, s[2].front = s[1].front, s[2].front, s[0].front
		},
	} {
		t.Log(name)
		for _, s := range c.servers {
			s.crash()
		}
		move()
		for _, s := range c.servers {
			s.start()
		}
		c.write(1)
		c.awaitVoters(c.servers...)
		c.converge()
	}
}

func TestRemoveServer(t *testing.T) {
	t.Parallel()
	c := start(t, 3, steady)
	leader := c.leader()
	dead, live := c.others(leader)[0], c.others(leader)[1]
	dead.crash()
	for _, s := range []*server{live, leader} {
		if err := leader.RemoveServer(t.Context(), s.name); !errors.Is(err, ErrRefused) {
			t.Fatalf("removing one of two that answer: %v", err)
		}
	}
	status := leader.Status().Servers
	if i := slices.IndexFunc(status, func(s Server) bool { return s.Name == dead.name }); !status[i].Voter || status[i].Reachable || status[i].Problem == "" {
		t.Errorf("the dead server is shown as %+v", status[i])
	}
	if err := leader.RemoveServer(t.Context(), dead.name); err != nil {
		t.Fatal(err)
	}

	dead.start()
	dead.awaitLog("this server was removed")
	c.awaitVoters(leader, live)
	if got := dead.Status().State; got != Removed {
		t.Errorf("state of the removed server = %s", got)
	}
	dead.stop()

	if err := leader.RemoveServer(t.Context(), leader.name); err != nil {
		t.Fatal(err)
	}
	c.write(1)
	c.awaitVoters(live)
	if err := live.RemoveServer(t.Context(), live.name); !errors.Is(err, ErrRefused) {
		t.Errorf("removing the last server: %v", err)
	}
}

func TestServerOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	ours, theirs := start(t, 1, nil), start(t, 1, nil)
	_, err := theirs.servers[0].greet(t.Context(), ours.servers[0].front.address())
	if err == nil || !strings.Contains(err.Error(), "belongs to cluster") {
		t.Errorf("greeting another cluster: %v", err)
	}
}

func TestBadConfigurationIsNamed(t *testing.T) {
	t.Parallel()
	for want, tune := range map[string]func(*Config){
		"--expect is -1":    func(cfg *Config) { cfg.Expect = -1 },
		"give --expect":     func(cfg *Config) { cfg.Expect, cfg.Join = 0, nil },
		`"s1" is not HOST:`: func(cfg *Config) { cfg.Join = []string{"s1"} },
	} {
		if err := plan(t, 1, tune).servers[0].tryStart(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
