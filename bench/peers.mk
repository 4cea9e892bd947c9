.PHONY: bench-gossip bench-steady bench-peers-install

bench-gossip:
	go run ./bench/gossip

# Ten minutes of full load, which fails on any election.
bench-steady: build
	go run ./bench/cluster -binary bin/jobtracker -only steady

# It only prints the commands, since they need root and Debian's packages start services.
bench-peers-install:
	@echo 'make bench measures whichever peers it finds. On Debian or Ubuntu, as root:'
	@echo '  apt-get install --no-install-recommends iproute2 etcd-server slurmctld slurmd slurm-client munge'
	@echo '  systemctl disable --now etcd slurmctld slurmd munge    # the benchmark starts its own'
	@echo '  micromamba create --prefix /opt/nomad --channel conda-forge nomad=1.6.3'
	@echo 'Any nomad on PATH will do as well. Slurm is measured only as root.'
