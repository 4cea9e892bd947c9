# The keys are the flags of `jobtracker server`. After a change: systemctl restart jobtracker-server
# jobtracker-setup puts advertise, join and expect in /etc/default/jobtracker, which overrides this file.
data-dir: /var/lib/jobtracker/server
credentials: /etc/jobtracker/credentials/server
listen: ":8021"

# Give every server the same values for these.
#retain-for: 7d
#store: s3://bucket/store
#store-size: 10T
#archive: s3://bucket/jobs
#log-format: json
