{{/* What all sidecars share. It ends in their volumeMounts. */}}
{{- define "cleanslate.sidecar" -}}
securityContext:
  runAsUser: 0 # the socket is root's alone
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seLinuxOptions: {type: spc_t}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml .Values.sidecars.resources | nindent 2 }}
volumeMounts:
  - {name: socket, mountPath: /csi}
{{- end }}

{{/* A sidecar that loses its lease exits, so the lease outlasts a slow API server. */}}
{{- define "cleanslate.election" -}}
- --leader-election
- --leader-election-lease-duration=60s
- --leader-election-renew-deadline=45s
- --leader-election-retry-period=10s
{{- end }}

{{/*
The driver keeps a waiting delete open, as each call that ends makes a warning. That
keeps a worker, so there are 100 more than the driver's --waiting-deletes.
*/}}
{{- define "cleanslate.longCalls" -}}
- --timeout=30m
- --worker-threads=300
{{- end }}

{{/* Takes (list $ driver). */}}
{{- define "cleanslate.controllerSidecars" -}}
{{- $root := first . }}
{{- $images := $root.Values.sidecars }}
{{- $local := eq (last .) "local" -}}
- name: provisioner
  image: {{ quote $images.provisioner }}
  args:
    - --csi-address=/csi/csi.sock
    {{- include "cleanslate.longCalls" . | nindent 4 }}
    - --extra-create-metadata
    {{- if $local }}
    - --node-deployment
    - --strict-topology
    - --immediate-topology=false
    - --enable-capacity
    - --capacity-ownerref-level=0
  env:
    - name: NODE_NAME
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    - name: NAMESPACE
      valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
    - name: POD_NAME
      valueFrom: {fieldRef: {fieldPath: metadata.name}}
    {{- else }}
    - --feature-gates=ReleaseLeaderElectionOnExit=true
    {{- include "cleanslate.election" . | nindent 4 }}
    {{- end }}
  {{- include "cleanslate.sidecar" $root | nindent 2 }}
# Volumes grow on their node. The resizer only updates objects, so one serves all nodes.
- name: resizer
  image: {{ quote $images.resizer }}
  args:
    - --csi-address=/csi/csi.sock
    - --timeout=1m
    - --handle-volume-inuse-error=false
    - --feature-gates=ReleaseLeaderElectionOnExit=true
    {{- include "cleanslate.election" . | nindent 4 }}
  {{- include "cleanslate.sidecar" $root | nindent 2 }}
{{- if include "cleanslate.snapshots" . }}
- name: snapshotter
  image: {{ quote $images.snapshotter }}
  args:
    - --csi-address=/csi/csi.sock
    {{- include "cleanslate.longCalls" . | nindent 4 }}
    - --retry-interval-max=1m
    - --extra-create-metadata
    {{- if $local }}
    - --feature-gates=CSIVolumeGroupSnapshot=false
    - --node-deployment
  env:
    - name: NODE_NAME
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    {{- else }}
    - --feature-gates=CSIVolumeGroupSnapshot=false,ReleaseLeaderElectionOnExit=true
    {{- include "cleanslate.election" . | nindent 4 }}
    {{- end }}
  {{- include "cleanslate.sidecar" $root | nindent 2 }}
{{- end }}
{{- end }}
