#!/bin/sh
# The checks, which run in the guest that boot.sh makes, under a real systemd with cgroup v2.
set -eu
if [ "$(cat /etc/os-release)" != ID=guest ]; then
	echo "this changes the machine's cgroups and services, so it runs only in the guest; use make test-cgroup2" >&2
	exit 2
fi
top=/sys/fs/cgroup
cd /root

fail() {
	echo "FAILED: $*"
	SYSTEMD_COLORS=0 journalctl --no-pager -n 40 -o cat --unit 'jobtracker*'
	exit 1
}
check() { eval "$1" || fail "$1"; }
await() {
	for _ in $(seq 120); do
		if eval "$1" >/dev/null 2>&1; then return; fi
		sleep 2
	done
	fail "gave up waiting for: $1"
}

# The executor's own tests cover limits, out of memory, peak memory, CPU time, kills and removal.
executor_tests() {
	"$@" executor.test -test.v -test.parallel 1 -test.run "$pattern/cgroup2" >tests.log 2>&1 || fail "$(cat tests.log)"
	if grep -- '--- SKIP: .*/cgroup2' tests.log; then fail "$(cat tests.log)"; fi
	check "grep -q -- '--- PASS: TestMemoryLimit/cgroup2' tests.log"
	echo "   $(grep -c -- '--- PASS: .*/cgroup2' tests.log) tests passed"
}

services() {
	echo "== the package's services"
	jobtracker init --dir credentials --hosts 127.0.0.1 >/dev/null 2>&1
	# An emulated machine is slow.
	printf 'JOBTRACKER_ELECTION_TIMEOUT=2s\nJOBTRACKER_NODE_GRACE=5m\n' >/etc/default/jobtracker
	mkdir /etc/systemd/system/jobtracker-nodemanager.service.d
	printf '[Service]\nOOMScoreAdjust=-1000\nMemoryMax=500M\n' >/etc/systemd/system/jobtracker-nodemanager.service.d/protect.conf
	printf '[Slice]\nMemoryHigh=700M\n' >/etc/systemd/system/jobtracker.slice
	tar -C credentials -c server nodemanager | jobtracker-setup 127.0.0.1 127.0.0.1
	printf 'servers: [127.0.0.1]\nca: credentials/ca.pem\nretry_for: 1m\ntoken: %s\n' "$(cat credentials/admin.token)" >client.yaml
	export JOBTRACKER_CONFIG=client.yaml
	await "journalctl --unit jobtracker-nodemanager | grep 'connected to the leader'"
	check "jobtracker node list | grep '700 MiB.*cgroup2'"
	job=$(jobtracker submit --cpus 0.5 --memory 64M -- sh -c 'echo $$ >>/tmp/starts; until [ -e /tmp/finish ]; do sleep 2; done')
	await "[ -s /tmp/starts ]"
	task=$(cat /tmp/starts)
	group=$top$(cut -d : -f 3 "/proc/$task/cgroup")
	check "echo $group | grep '^$top/jobtracker.slice/jobtracker-tasks-[0-9]*.scope/'"
	limits_hold="[ \$(cat $group/memory.max) = 67108864 ] && [ \$(cat $group/cpu.weight) = 50 ] && grep -qx $task $group/cgroup.procs"
	await "$limits_hold"
	check "[ $(cat "/proc/$task/oom_score_adj") = 0 ]"

	echo "== a task outlives a reload, a restart, a crash and a stop of its node manager"
	main_pid() { systemctl show --property=MainPID --value jobtracker-nodemanager; }
	systemctl daemon-reload
	systemctl restart jobtracker-nodemanager jobtracker-server
	check "jobtracker run --cpus 0.5 -- true"
	crashed=$(main_pid)
	kill -KILL "$crashed"
	await "main_pid | grep -vx -e 0 -e $crashed"
	systemctl stop jobtracker-nodemanager
	check "$limits_hold"
	systemctl start jobtracker-nodemanager
	jobtracker run --cpus 0.5 --memory 32M -- tail /dev/zero >run.log 2>&1 || cat run.log
	check "grep -q 'memory limit of 32 MiB' run.log"
	check "$limits_hold"
	touch /tmp/finish
	check "jobtracker job wait $job"
	check "[ '$(cat /tmp/starts)' = $task ]"

	echo "== the tasks of a killed supervisor are ended, and nothing is left"
	jobtracker submit --no-rerun -- sh -c 'echo $$ >/tmp/orphan; exec sleep 600' >/dev/null
	await "[ -s /tmp/orphan ]"
	kill -KILL "$(cat "${group%/*/*}/jobtracker-daemons/cgroup.procs")"
	await "[ ! -e /proc/$(cat /tmp/orphan) ] && [ ! -e ${group%/*/*} ]"
	check "jobtracker run -- cat /proc/self/cgroup | grep jobtracker-tasks-"
	systemctl stop jobtracker-nodemanager
	await "[ -z \"\$(find $top -name 'jobtracker-tasks-*')\" ]"
}

container() {
	echo "== at the top of a container's cgroup namespace"
	# As a container runtime does, from a delegated group, this makes a child that bears no mark of systemd's.
	cat >container <<'END'
own=/sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup)
mkdir "$own/container"
echo $$ >"$own/container/cgroup.procs"
echo +cpu +memory >"$own/cgroup.subtree_control"
exec unshare --cgroup --mount sh -ec 'umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; "$@"' - "$@"
END
	pattern='MemoryLimit|Cgroups'
	executor_tests systemd-run --quiet --scope --property=Delegate=yes sh -e container
}

undelegated() {
	echo "== in a service that is not delegated"
	systemctl set-property --runtime checks.service CPUWeight=100 MemoryMax=1G
	executor.test -test.v -test.run MemoryLimit/cgroup2 >tests.log 2>&1 || fail "$(cat tests.log)"
	check "grep -q 'checks.service is not delegated' tests.log"
	check "[ -z '$(find $top/system.slice/checks.service -mindepth 1 -type d)$(cat $top/system.slice/checks.service/cgroup.subtree_control)' ]"
}

scope() {
	pattern=.
	echo "== in a delegated scope"
	executor_tests systemd-run --quiet --scope --property=Delegate=yes
}

for part; do "$part"; done
echo "all checks passed"
