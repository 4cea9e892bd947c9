# Three servers and two nodes on one machine. In this folder:
#   jobtracker init --dir credentials --hosts s1,s2,s3
#   sudo chown -R 8021 credentials/server && sudo chown -R 0 credentials/nodemanager
#   docker compose up --build --detach
#   export JOBTRACKER_SERVERS=127.0.0.1:8021,127.0.0.1:8031,127.0.0.1:8041
#   export JOBTRACKER_CA=$PWD/credentials/ca.pem JOBTRACKER_TOKEN=$(cat credentials/admin.token)
name: jobtracker

x-member: &member
  build: {context: ../.., dockerfile: deploy/containers/Dockerfile}
  restart: on-failure

x-server: &server
  <<: *member
  environment:
    JOBTRACKER_DATA_DIR: /var/lib/jobtracker/server
    JOBTRACKER_CREDENTIALS: /credentials
    JOBTRACKER_LISTEN: ":8021"
    JOBTRACKER_JOIN: s1:8021,s2:8021,s3:8021
    JOBTRACKER_EXPECT: "3"

x-node: &node
  <<: *member
  user: root
  environment:
    JOBTRACKER_DATA_DIR: /var/lib/jobtracker/node
    JOBTRACKER_CREDENTIALS: /credentials
    JOBTRACKER_LISTEN: ":8022"
    JOBTRACKER_JOIN: s1:8021,s2:8021,s3:8021

services:
  s1:
    <<: *server
    command: [server, --name, s1, --advertise, s1]
    ports: ["127.0.0.1:8021:8021"]
    volumes: ["s1:/var/lib/jobtracker/server", "./credentials/server:/credentials:ro"]
  s2:
    <<: *server
    command: [server, --name, s2, --advertise, s2]
    ports: ["127.0.0.1:8031:8021"]
    volumes: ["s2:/var/lib/jobtracker/server", "./credentials/server:/credentials:ro"]
  s3:
    <<: *server
    command: [server, --name, s3, --advertise, s3]
    ports: ["127.0.0.1:8041:8021"]
    volumes: ["s3:/var/lib/jobtracker/server", "./credentials/server:/credentials:ro"]
  n1:
    <<: *node
    command: [nodemanager, --name, n1, --advertise, n1]
    volumes: ["n1:/var/lib/jobtracker/node", "./credentials/nodemanager:/credentials:ro"]
  n2:
    <<: *node
    command: [nodemanager, --name, n2, --advertise, n2]
    volumes: ["n2:/var/lib/jobtracker/node", "./credentials/nodemanager:/credentials:ro"]

volumes: {s1: {}, s2: {}, s3: {}, n1: {}, n2: {}}
