package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/hadoop/yarn/site"
	"example.com/jobtracker/internal/server/devcluster"
)

const ourConf = "jobtracker-conf"

func (b *benchmark) startJobtracker(ctx context.Context) (*contender, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	cluster, err := devcluster.Start(ctx, devcluster.Config{Binary: b.binary, Dir: filepath.Join(b.dir, "cluster"), Servers: 3, Nodes: 2, YARN: true,
		NodeFlags: []string{"--cpus", strconv.Itoa(containersPerNode), "--memory", fmt.Sprint(containersPerNode, "G")}})
	if err != nil {
		return nil, err
	}
	c, err := client.New(cluster.ClientConfig())
	config := site.Config{Dir: filepath.Join(b.dir, ourConf)}
	if err == nil {
		config.Status, err = c.Status(ctx, nil)
	}
	if err == nil {
		_, err = site.Write(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return &contender{name: "jobtracker", conf: config.Dir, stop: cluster.Close, idle: func(ctx context.Context) (bool, error) {
		status, err := c.Status(ctx, nil)
		return status.GetJobs()["RUNNING"] == 0, err
	}}, nil
}

// startHadoop gives its clients the same mapred-site.xml as ours.
func (b *benchmark) startHadoop(ctx context.Context) (*contender, error) {
	conf, logPath := filepath.Join(b.dir, "hadoop-conf"), filepath.Join(b.dir, "hadoop.log")
	cmd := b.java(ctx, conf, "MiniYarn", filepath.Join(conf, "yarn-site.xml"), strconv.Itoa(containersPerNode))
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	input, noInput := cmd.StdinPipe()
	output, noOutput := cmd.StdoutPipe()
	err = errors.Join(noInput, noOutput, os.Mkdir(conf, 0o777), os.Symlink(filepath.Join(b.dir, ourConf, "mapred-site.xml"), filepath.Join(conf, "mapred-site.xml")))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	stop, answers := func() error { input.Close(); return cmd.Wait() }, bufio.NewScanner(output)
	idle := func(context.Context) (bool, error) {
		if _, err := fmt.Fprintln(input); err != nil || !answers.Scan() {
			said, _ := os.ReadFile(logPath)
			return false, fmt.Errorf("MiniYARNCluster has stopped; its log ends:\n%s", said[max(0, len(said)-3000):])
		}
		return strings.TrimSpace(answers.Text()) == "0", nil
	}
	if _, err := idle(ctx); err != nil {
		return nil, errors.Join(err, stop())
	}
	return &contender{name: "MiniYARNCluster", conf: conf, stop: stop, idle: idle}, nil
}
