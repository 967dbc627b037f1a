# The standard installation: every kind of pool and volume at once.
image: {tag: test}
# A node's root is in memory, and this is on its disk.
stateDir: /var/lib/cleanslate/state
local: {enabled: true}
nfs: {server: 10.77.0.2, share: /export1, overcommit: 10}
pools:
  - {name: thick, directory: /var/lib/cleanslate/thick, lvm: {volumeGroup: thick}}
  # Slow enough for a test to act in the middle of a scrub.
  - {name: slow, nfs: {server: 10.77.0.2, share: /export2}, scrub: {bytesPerSecond: 256Ki}}
recycler: {pool: slow}
encryption: {enabled: true}
snapshots: {nfs: true, local: true}
# Tests harm node-a.
controller:
  nodeSelector: {kubernetes.io/hostname: node-b}
storageClasses:
  local-ext4:
    parameters: {pool: local, csi.storage.k8s.io/fstype: ext4}
  local-xfs:
    parameters: {pool: local, csi.storage.k8s.io/fstype: xfs}
  local-encrypted:
    parameters: {pool: local, encrypted: "true", csi.storage.k8s.io/fstype: ext4}
  lvm:
    parameters: {pool: thick, csi.storage.k8s.io/fstype: ext4}
  nfs-xfs:
    parameters: {pool: nfs, csi.storage.k8s.io/fstype: xfs}
  nfs-encrypted:
    parameters: {pool: nfs, encrypted: "true", csi.storage.k8s.io/fstype: ext4}
  slow:
    parameters: {pool: slow}
