# See docs/fleet.md, and example/ beside this file.

# With its tag or digest.
image: ""
imagePullSecrets: []

# The fleet's rules, as text: --set-file rules=rules.yaml. A job applies them after each install, upgrade and rollback.
# Without them there is no job, and you run `dropgate apply` yourself.
rules: ""
# What the rules name, by file name: --set-file 'ruleFiles.products\.csv=products.csv'. With the rules, at most 1 MiB.
ruleFiles: {}
# Passes --force to the job.
force: false

# The local settings of every pod. The chart sets `listen.http`, `admin.listen`, `data_dir` and the two timeouts below.
settings:
  secret: {env: DROPGATE_SECRET}
  admin:
    token: {env: DROPGATE_TOKEN}
  redis: {env: DROPGATE_REDIS}
  ledger: {env: DROPGATE_LEDGER}
  log: {format: json}

# An existing Secret. `secrets`, here and under each role, maps variables to its keys.
secretName: dropgate
secrets:
  DROPGATE_SECRET: secret
  DROPGATE_TOKEN: admin-token
  DROPGATE_REDIS: redis

# Longer than your load balancer takes to stop sending to a pod.
shutdownDelaySeconds: 10
drainSeconds: 10

gateway:
  secrets: {}
  # Without autoscaling.
  replicas: 3
  autoscaling: {enabled: true, minReplicas: 3, maxReplicas: 20, cpuPercent: 60}
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 1Gi}
  service: {type: ClusterIP, port: 80, annotations: {}}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []

worker:
  secrets:
    DROPGATE_LEDGER: ledger
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 1Gi}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []

# A PodMonitor and the alerts, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
