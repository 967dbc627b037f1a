# With no values, the chart gives the StorageClasses cleanslate-local-image and
# cleanslate-local. With nfs.server and nfs.share, it gives cleanslate-nfs-image and
# cleanslate-nfs instead. Use an image class unless several nodes share the volume:
# the scrub of a directory misses the files that its tenant deleted or rewrote.

image:
  # Build the image from the Dockerfile, and push it where your nodes can pull it.
  repository: localhost/cleanslate
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Certificates and reports repeat these two.
clusterName: ""
organization: ""

# A claim that is deleted by accident is scrubbed like any other. With a grace
# period, such as 72h, its volume waits that long and can be restored. It covers
# existing volumes too, except those whose class has a gracePeriod of its own, or "none".
gracePeriod: ""

# The kubelet's --root-dir, spelt as the kubelet spells it.
kubeletDir: /var/lib/kubelet
# On each node, and not on a pool's disk: the pins of local pools.
stateDir: /var/lib/cleanslate-state

# The pool "local": a directory on each node.
local:
  # Unset means on, unless nfs.server or pools is set. A helm upgrade keeps it on.
  enabled: null
  directory: /var/lib/cleanslate/pool
  overcommit: 1
  # Certificates repeat these three. From a retention such as 30d, they also give
  # the day on which the last backup expires.
  backupRetention: ""
  asset: ""
  dataCategory: ""
  scrub:
    bytesPerSecond: 0 # no limit
    concurrency: 4

# The pool "nfs": an export.
nfs:
  server: ""
  share: ""
  mountOptions: []
  uid: 0
  gid: 0
  allowUnlocked: false
  overcommit: 1
  backupRetention: ""
  asset: ""
  dataCategory: ""
  # Scrubs write at less than half the speed of a gigabit link.
  scrub:
    bytesPerSecond: 50Mi
    concurrency: 2

# More pools, written as in the driver's config file.
#   - {name: thick, directory: /var/lib/cleanslate/thick, lvm: {volumeGroup: data}}
#   - {name: nas2, nfs: {server: nas2.example.com, share: /k8s}}
pools: []

# More StorageClasses, by name. Kubernetes never lets a class's parameters,
# reclaimPolicy or volumeBindingMode change: make a class with a new name.
# Name an fsType in a class of NFS images, or a pod's fsGroup is not applied.
# Helm adds ext4 to a new one that has none, but `helm template` cannot.
#   secret:
#     parameters: {pool: nfs, encrypted: "true", csi.storage.k8s.io/fstype: ext4}
#     reclaimPolicy: Delete
#     volumeBindingMode: Immediate
#     mountOptions: [noatime]
#     annotations: {}
storageClasses: {}

encryption:
  # Allows classes with encrypted: "true". Leave it on while such volumes exist.
  enabled: false
  # Holds one Secret for each volume. Uninstalling leaves it in place.
  keysNamespace: cleanslate-keys

# The Secret whose key.pem signs certificates. The driver makes it if it is absent.
signingKeySecret: cleanslate-signing-key

# Each certificate is copied to an ErasureCertificate, which outlives its pool.
certificates:
  # Uninstalling leaves the CRD and the copies in place.
  installCRD: true
  # Empty keeps copies for ever. With a time such as 400d or 720h, a copy goes at
  # that age, but only if its pool still has the original.
  keepFor: ""

# The snapshot CRDs and the snapshot controller belong to the cluster.
snapshots:
  # Unset means on, if the cluster has the CRDs.
  nfs: null
  # Needs --enable-distributed-snapshotting on the snapshot controller.
  local: false
  # Adds the classes cleanslate-nfs-retain and cleanslate-local-retain, whose
  # snapshots outlast their namespace. Snapshots have no grace period.
  retainClass: false

# Scrubs NFS PVs that cleanslate did not make, once they are labelled
# cleanslate.io/reclaim and Released.
recycler:
  enabled: true
  # The NFS pool for its records and certificates. Empty means the first.
  pool: ""

# A pod whose node has lost a volume's lock keeps a stale device open. If the NFS
# server then restarts, that device can take the lock from its rightful holder.
deletePodOnLostLock: true

# The NFS driver's controller.
controller:
  replicas: 1
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The DaemonSets. The kubelet never evicts a pod of this priority class, so a
# volume that fills the node's disk can still be deleted.
node:
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}

resources:
  requests: {cpu: 10m, memory: 64Mi}

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.18.1
  resources:
    requests: {cpu: 5m, memory: 24Mi}

# /healthz and /metrics, on the host's network.
ports:
  local: 29750
  nfsController: 29751
  nfsNode: 29752

monitoring:
  # These two need the Prometheus Operator's CRDs, and get the labels.
  podMonitor: false
  prometheusRule: false
  labels: {}
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # With a time such as 7d, an alert fires for a volume that is still not erased that
  # long after its delete, in place of the alert for every delete that waits.
  erasureDeadline: ""

# Renders the release's namespace with its Pod Security label, for `helm template`
# and GitOps. It does not go with `helm install --create-namespace`.
createNamespace: false

# Lets the driver's service accounts use OpenShift's privileged SCC.
openshift: false

logLevel: 0
