// Package chaos is the fault test that ships in the product. Run starts a throwaway cluster of real processes on
// loopback, keeps it busy, breaks it by a seeded plan, and records a history. A separate judge, which reads only
// that history, then says whether the guarantees held.
//
// The parts, under internal: rig is the cluster, and network its proxies; workload is the clients, and testtask
// what their jobs run, with content what those write; fault breaks things; history is the record; judge checks it,
// and report shows the verdict.
//
// It needs no root, and touches no process, address or file but its own. However a run ends, its processes end too.
//
// It is no part of the public API, and may change in any release: programs use packages api and client.
//
// May import: api, client, base, model, daemon, raftnode, executor, hadoop, node, server.
package chaos
