//go:build linux

package main

import (
	"encoding/xml"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/jobtracker/internal/cli/bench"
)

func TestTargetsAreJudgedByRatioAndSpread(t *testing.T) {
	r := &results{Machine: "a <machine>", Rows: map[string]map[string]summary{}}
	set := func(row, system string, samples ...float64) { r.set(row, system, bench.Summarize(samples)) }
	set(submissionsRow, plainName, 18000, 20000, 22000)
	set(submissionsRow, secureName, 14000, 16000, 17000)
	set(submissionsRow, etcdName, 10000, 10000, 11000)
	set(submissionsRow, nomadName, 1000)
	set(batchesRow, plainName, 40000)
	set(killRow, plainName, 600)
	set(killRow, etcdName, 1000)
	set(jobRow, plainName, 10)
	set(electionsRow, plainName, 1)
	for _, want := range []string{
		"| at least 1.5 × etcd | 2 (1.64 to 2.2): met | 1.6 (1.27 to 1.7): met by the median |",
		"| at least 50 × Nomad | 40: MISSED |  |",
		"| at most 0.5 × etcd | 0.6: MISSED |",
		"| Nomad was not measured |",
		"| at most 0 | 1: MISSED |",
	} {
		if got := r.markdown(); !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
	var chart struct {
		Panels []struct {
			Bars []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(r.chart()), &chart); err != nil || len(chart.Panels) != 3 {
		t.Fatalf("%d panels: %v", len(chart.Panels), err)
	}
	if bars := chart.Panels[2].Bars; len(bars) != 2 || bars[0].Width/bars[1].Width != 0.6 {
		t.Errorf("600 and 1,000 are drawn as %v", bars)
	}
}

func TestACallerKeepsItsConnectionAndCountsOnlySuccess(t *testing.T) {
	var connections, calls atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); calls.Add(1) == 2 || string(body) != "{}" || r.Header.Get("Authorization") != "Bearer secret" {
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
		}
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	c := request{address: server.Listener.Addr().String(), path: "/", body: "{}", token: "secret"}.caller()
	defer c.close()
	first, second, third := c.call(callTimeout), c.call(callTimeout), c.call(callTimeout)
	if first != nil || second == nil || third != nil || connections.Load() != 1 {
		t.Errorf("got %v, %v and %v on %d connections", first, second, third, connections.Load())
	}
}

func TestTheLongestGapMayComeAfterTheEvent(t *testing.T) {
	calls := 0
	gap, err := longestGap(func() error {
		if calls++; calls == 10 {
			time.Sleep(30 * time.Millisecond)
		}
		return nil
	}, func() error { return nil })
	if gap < 30 || err != nil {
		t.Errorf("got %v ms, %v", gap, err)
	}
}
