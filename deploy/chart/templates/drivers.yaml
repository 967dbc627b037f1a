{{- range $driver, $_ := include "cleanslate.drivers" . | fromYaml }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ $driver }}.csi.cleanslate.io
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: false
  seLinuxMount: false
  volumeLifecycleModes: [Persistent]
  {{- if eq $driver "local" }}
  storageCapacity: true
  fsGroupPolicy: File
  {{- else }}
  # The kubelet cannot change owners in a directory under root_squash.
  fsGroupPolicy: ReadWriteOnceWithFSType
  {{- end }}
{{- if include "cleanslate.snapshots" (list $ $driver) }}
{{- range $policy := list "Delete" (ternary "Retain" "" (not (empty $.Values.snapshots.retainClass))) | compact }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: cleanslate-{{ $driver }}{{ if eq $policy "Retain" }}-retain{{ end }}
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
driver: {{ $driver }}.csi.cleanslate.io
deletionPolicy: {{ $policy }}
{{- end }}
{{- end }}
{{- end }}
