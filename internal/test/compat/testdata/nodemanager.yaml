name: n1
data-dir: data/node
credentials: cluster/credentials/nodemanager
listen: 127.0.0.1:8022
join: [127.0.0.1:8021]
cpus: 7.5
memory: 24G
gpus: 0
resource: {licences: 2}
label: {disk: ssd, zone: a}
task-env: [AWS_*]
enforcement: watch
cap-cpu: false
log-size: 16M
log-total: 4G
log-count: 1000
log-age: 3d
cache-size: 5G
min-free: 2G
health-interval: 1m
yarn-listen: 127.0.0.1:8041
yarn-shuffle-listen: 127.0.0.1:13562
