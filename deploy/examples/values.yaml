# Chart values with both drivers, a volume group, encryption and a way back.
gracePeriod: 72h
local:
  enabled: true
nfs:
  server: nas.example.com
  share: /export/k8s
  mountOptions: [noatime]
  backupRetention: nightly snapshots, kept for 30 days
pools:
  - name: thick
    directory: /var/lib/cleanslate/thick
    lvm: {volumeGroup: data}
encryption:
  enabled: true
storageClasses:
  thick:
    parameters: {pool: thick, csi.storage.k8s.io/fstype: xfs}
  # No overwrite reaches the server's snapshots. Destroying the key does.
  encrypted:
    parameters: {pool: nfs, encrypted: "true", erase: key, csi.storage.k8s.io/fstype: ext4}
