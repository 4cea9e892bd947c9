# The keys are the flags of `jobtracker nodemanager`. After a change: systemctl restart jobtracker-nodemanager
# jobtracker-setup puts advertise and join in /etc/default/jobtracker, which overrides this file.
data-dir: /var/lib/jobtracker/node
credentials: /etc/jobtracker/credentials/nodemanager
listen: ":8022"

# It offers the whole machine unless told otherwise. Beside a server, leave that some.
#cpus: 6
#memory: 24G
#label: [disk=ssd]
#log-format: json
