// Package site writes the files that point Hadoop's and Spark's clients at a cluster.
package site

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/jobtracker/api"
)

// ErrNoListener means that the operator has not turned Hadoop RPC on.
var ErrNoListener = errors.New("no server answers Hadoop RPC; start the servers with --yarn-listen HOST:PORT, or use 'jobtracker dev --yarn'")

type property struct{ name, value, reason string }

// Listeners returns the servers that answer Hadoop RPC, by name.
func Listeners(status *api.GetStatusResponse) []*api.Server {
	servers := slices.DeleteFunc(slices.Clone(status.GetServers()), func(s *api.Server) bool { return s.GetYarnAddress() == "" })
	slices.SortFunc(servers, func(a, b *api.Server) int { return strings.Compare(a.Name, b.Name) })
	return servers
}

func yarnSite(clusterID string, servers []*api.Server) []property {
	const rm = "yarn.resourcemanager."
	var (
		ids       []string
		addresses []property
	)
	for i, server := range servers {
		id := fmt.Sprint("rm", i+1)
		ids = append(ids, id)
		addresses = append(addresses,
			property{name: rm + "address." + id, value: server.YarnAddress},
			property{name: rm + "scheduler.address." + id, value: server.YarnAddress},
			property{name: rm + "admin.address." + id, value: server.YarnAddress},
			property{name: rm + "webapp.address." + id, value: server.Address})
	}
	return append([]property{
		{rm + "ha.enabled", "true", "Any server takes any call. A client moves to the next when one is down."},
		{name: rm + "ha.rm-ids", value: strings.Join(ids, ",")},
		{name: rm + "cluster-id", value: clusterID},
		{"yarn.client.failover-sleep-base-ms", "100", "An election takes under a second. Hadoop's default is to sleep for 30."},
		{name: "yarn.client.failover-sleep-max-ms", value: "2000"},
		{"yarn.client.failover-max-attempts", "450", "About 15 minutes. Hadoop would derive this from the first sleep, and try for hours."},
		{"yarn.client.nodemanager-connect.max-wait-ms", "10000", "MapReduce tries for this long to stop a lost node's containers before it runs their tasks again. Hadoop's default is 3 minutes."},
		{name: "yarn.client.nodemanager-connect.retry-interval-ms", value: "2000"},
	}, addresses...)
}

var mapredSite = []property{
	{name: "mapreduce.framework.name", value: "yarn"},
	{"mapreduce.jobhistory.address", "${env.NM_HOST:-}",
		"There is no JobHistory server; if you run one, name it here. This is empty for a client, which then asks the cluster about a job that has ended,\n" +
			"       and not for a master, which fails on an empty one."},
}

func render(properties []property) []byte {
	var out bytes.Buffer
	out.WriteString(xml.Header + "<configuration>\n")
	for _, p := range properties {
		if p.reason != "" {
			fmt.Fprintf(&out, "  <!-- %s -->\n", p.reason)
		}
		fmt.Fprintf(&out, "  <property>\n    <name>%s</name>\n    <value>", p.name)
		_ = xml.EscapeText(&out, []byte(p.value)) // A buffer takes every write.
		out.WriteString("</value>\n  </property>\n")
	}
	out.WriteString("</configuration>\n")
	return out.Bytes()
}
