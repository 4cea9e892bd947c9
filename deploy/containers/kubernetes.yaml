# Three servers and two nodes. Push the image, put its name below, and then:
#   jobtracker init --dir credentials --hosts server-0.servers,server-1.servers,server-2.servers,jobtracker
#   kubectl create secret generic jobtracker-server --from-file credentials/server
#   kubectl create secret generic jobtracker-nodemanager --from-file credentials/nodemanager
#   kubectl apply -f kubernetes.yaml
# Clients in the namespace use JOBTRACKER_SERVERS=jobtracker; others can use kubectl port-forward service/jobtracker 8021.
# Without a quorum no server is ready, and that is when status, doctor and the pages are needed most.
apiVersion: v1
kind: Service
metadata: {name: jobtracker}
spec:
  publishNotReadyAddresses: true
  selector: {app: jobtracker, role: server}
  ports: [{name: https, port: 8021}]
---
# Members must find each other before they are ready.
apiVersion: v1
kind: Service
metadata: {name: servers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: jobtracker, role: server}
---
apiVersion: v1
kind: Service
metadata: {name: nodes}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: jobtracker, role: node}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: jobtracker-servers}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: jobtracker, role: server}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: server}
spec:
  serviceName: servers
  replicas: 3
  # None is ready until all three have started.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: jobtracker, role: server}
  template:
    metadata:
      labels: {app: jobtracker, role: server}
    spec:
      automountServiceAccountToken: false
      # The service's variables would begin with JOBTRACKER_, like settings.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 8021, fsGroup: 8021, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: jobtracker, role: server}
      containers:
        - name: server
          image: jobtracker
          args: [server]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: JOBTRACKER_ADVERTISE, value: $(POD).servers}
            - {name: JOBTRACKER_LISTEN, value: ":8021"}
            - {name: JOBTRACKER_JOIN, value: "server-0.servers:8021,server-1.servers:8021,server-2.servers:8021"}
            - {name: JOBTRACKER_EXPECT, value: "3"}
            - {name: JOBTRACKER_DATA_DIR, value: /data/server}
            - {name: JOBTRACKER_CREDENTIALS, value: /credentials}
            - {name: JOBTRACKER_LOG_FORMAT, value: json}
          ports: [{name: https, containerPort: 8021}, {name: gossip, containerPort: 8021, protocol: UDP}]
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}, {name: credentials, mountPath: /credentials, readOnly: true}]
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: credentials
          secret: {secretName: jobtracker-server, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: node}
spec:
  serviceName: nodes
  replicas: 2
  podManagementPolicy: Parallel
  # Tasks end with their pod, so drain each node and then delete its pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: jobtracker, role: node}
  template:
    metadata:
      labels: {app: jobtracker, role: node}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Root, to give tasks other accounts.
      securityContext: {runAsUser: 0}
      containers:
        - name: nodemanager
          image: jobtracker
          args: [nodemanager]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: JOBTRACKER_ADVERTISE, value: $(POD).nodes}
            - {name: JOBTRACKER_LISTEN, value: ":8022"}
            - {name: JOBTRACKER_JOIN, value: "server-0.servers:8021,server-1.servers:8021,server-2.servers:8021"}
            # Below the container's limit, at which the kubelet has the kernel kill every process in it.
            - {name: JOBTRACKER_MEMORY, value: 7G}
            - {name: JOBTRACKER_DATA_DIR, value: /data/node}
            - {name: JOBTRACKER_CREDENTIALS, value: /credentials}
            - {name: JOBTRACKER_LOG_FORMAT, value: json}
          ports: [{name: https, containerPort: 8022}, {name: gossip, containerPort: 8022, protocol: UDP}]
          resources:
            limits: {cpu: "4", memory: 8Gi}
          volumeMounts: [{name: data, mountPath: /data}, {name: credentials, mountPath: /credentials, readOnly: true}]
      volumes:
        - name: credentials
          secret: {secretName: jobtracker-nodemanager, defaultMode: 0400}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 50Gi}}
