servers: [127.0.0.1:8021]
ca: ../cluster/credentials/ca.pem
retry_for: 30s
