package compat

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/jobtracker/internal/server/devcluster"
	"example.com/jobtracker/internal/test/clustertest"
)

// site is a folder with one server and one node, and a user at its command line.
type site struct {
	*testing.T
	dir     string
	cluster *devcluster.Cluster
}

func (s *site) path(parts ...string) string {
	return filepath.Join(append([]string{s.dir}, parts...)...)
}

func (s *site) config() devcluster.Config {
	return devcluster.Config{Dir: s.path("cluster"), Servers: 1, Nodes: 1, Secure: true, YARN: true, NodeFlags: []string{"--cpus", "4", "--memory", "4G", "--label", "disk=ssd"}}
}

func (s *site) start() { s.cluster = clustertest.Start(s.T, s.config()) }

func (s *site) try(args ...string) (stdout string, err error) {
	command := exec.CommandContext(s.Context(), clustertest.Binary(s), args...)
	command.Dir, command.Env = s.dir, append(os.Environ(), "XDG_CONFIG_HOME="+s.dir)
	if s.cluster != nil {
		command.Env = append(command.Env, s.cluster.Environ()...)
	}
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = errors.Join(err, errors.New(stderr.String()))
	}
	return string(output), err
}

func (s *site) run(args ...string) string {
	s.Helper()
	output, err := s.try(args...)
	if err != nil {
		s.Fatalf("%v: %v", args, err)
	}
	return strings.TrimSpace(output)
}

// json returns all the values that a command prints.
func (s *site) json(line string) (values []any) {
	s.Helper()
	words := strings.Fields(line)
	end := len(words)
	for i, word := range words {
		if word == "--" {
			end = i
		}
	}
	decoder := json.NewDecoder(strings.NewReader(s.run(append(append(words[:end:end], "--json"), words[end:]...)...)))
	for {
		var value any
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values
		} else if err != nil {
			s.Fatalf("%s: %v", line, err)
		}
		values = append(values, value)
	}
}

func (s *site) until(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *site) write(name, content string) {
	if err := os.WriteFile(s.path(name), []byte(content), 0o755); err != nil {
		s.Fatal(err)
	}
}
