{{- define "cleanslate.labels" -}}
app.kubernetes.io/name: cleanslate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A time that may be in days, as the driver's flags take it. */}}
{{- define "cleanslate.duration" -}}
{{- if hasSuffix "d" . }}{{ trimSuffix "d" . | atoi | mul 24 }}h{{ else }}{{ . }}{{ end }}
{{- end }}

{{/* How long a certificate's copy is kept, or nothing for ever. */}}
{{- define "cleanslate.keepCopies" -}}
{{- include "cleanslate.duration" (dig "keepFor" "" (.Values.certificates | default dict)) }}
{{- end }}

{{/* The templates below take (list $ component). */}}

{{- define "cleanslate.selector" -}}
app.kubernetes.io/name: cleanslate
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cleanslate.metadata" -}}
name: cleanslate-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "cleanslate.labels" (first .) | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cleanslate.pod" -}}
{{- $root := first . }}
{{- $component := last . }}
{{- $v := $root.Values }}
{{- $node := ne $component "nfs-controller" }}
{{- $driver := ternary "local" "nfs" (eq $component "local") }}
{{- $kubelet := clean $v.kubeletDir }}
{{- $port := get $v.ports (get (dict "local" "local" "nfs-controller" "nfsController" "nfs-node" "nfsNode") $component) }}
{{- $directories := list }}
{{- $lvm := false }}
{{- range (include "cleanslate.config" $root | fromYaml).pools }}
{{- if and .directory (eq $driver "local") }}
{{- $directories = append $directories (clean .directory) }}
{{- if .lvm }}{{ $lvm = true }}{{ end }}
{{- end }}
{{- end -}}
metadata:
  labels:
    {{- include "cleanslate.labels" $root | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  annotations:
    kubectl.kubernetes.io/default-container: cleanslate
    cleanslate.io/config: {{ include "cleanslate.config" $root | sha256sum | trunc 16 | quote }}
spec:
  serviceAccountName: cleanslate-{{ $component }}
  # An NFS mount lives in the network namespace that made it, and must outlive the pod.
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- with ternary $v.node $v.controller $node }}
  priorityClassName: {{ .priorityClassName | quote }}
  nodeSelector:
    {{- merge (dict) (.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 4 }}
  {{- with .tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .affinity }}
  affinity:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- with $v.imagePullSecrets }}
  imagePullSecrets:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: cleanslate
      image: {{ printf "%s:%s" $v.image.repository ($v.image.tag | default $root.Chart.AppVersion | toString) | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args:
        - serve
        - --role={{ trimPrefix "nfs-" $component }}
        - --endpoint=unix:///csi/csi.sock
        - --node-id=$(NODE_NAME)
        - --config=/etc/cleanslate/config.yaml
        - --state-dir=/state
        - --namespace={{ $root.Release.Namespace }}
        - --http-endpoint=:{{ $port }}
        {{- if $node }}
        - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
        {{- end }}
        {{- if eq $component "nfs-node" }}
        - --delete-pod-on-lost-lock={{ $v.deletePodOnLostLock }}
        {{- else }}
        - --signing-key-secret={{ $v.signingKeySecret }}
        {{- with $v.gracePeriod }}
        {{- $start := toDate "2006-01-02" "2000-01-01" }}
        {{- if (mustDateModify . $start).After (mustDateModify "8784h" $start) }}
        {{- fail (printf "gracePeriod is %s: write a time of up to 366 days (8784h)" .) }}
        {{- end }}
        - --grace-period={{ . }}
        {{- end }}
        - --waiting-deletes=200
        {{- with $v.monitoring.erasureDeadline }}
        - --erasure-deadline={{ include "cleanslate.duration" . }}
        {{- end }}
        {{- with include "cleanslate.keepCopies" $root }}
        - --keep-certificate-copies={{ . }}
        {{- end }}
        {{- end }}
        {{- if $v.encryption.enabled }}
        - --keys-namespace={{ $v.encryption.keysNamespace }}
        {{- end }}
        {{- if not $node }}
        {{- with include "cleanslate.recyclePool" $root }}
        - --recycle-pool={{ . }}
        {{- end }}
        {{- end }}
        {{- with $v.logLevel }}
        - --v={{ . }}
        {{- end }}
      env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      ports:
        - {name: metrics, containerPort: {{ $port }}}
      # A node that is short of CPU gets half an hour to start the driver.
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 30
        failureThreshold: 360
      readinessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 10
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 60
        timeoutSeconds: 30
        failureThreshold: 5
      securityContext:
        privileged: true
        runAsUser: 0
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml $v.resources | nindent 8 }}
      volumeMounts:
        - {name: socket, mountPath: /csi}
        - {name: config, mountPath: /etc/cleanslate, readOnly: true}
        # Exports are mounted under here. With no propagation they stay private to the pod.
        - {name: state, mountPath: /state}
        - {name: dev, mountPath: /dev}
        {{- if $node }}
        - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
        {{- end }}
        {{- range $i, $directory := $directories }}
        - {name: pool-{{ $i }}, mountPath: {{ quote $directory }}, mountPropagation: HostToContainer}
        {{- end }}
        {{- if $lvm }}
        - {name: lvm-locks, mountPath: /run/lock/lvm}
        {{- end }}
    {{- if ne $component "nfs-node" }}
    {{- include "cleanslate.controllerSidecars" (list $root $driver) | nindent 4 }}
    {{- end }}
    {{- if $node }}
    - name: registrar
      image: {{ quote $v.sidecars.registrar }}
      args:
        - --csi-address=/csi/csi.sock
        - {{ printf "--kubelet-registration-path=%s/plugins/%s.csi.cleanslate.io/csi.sock" $kubelet $driver | quote }}
        - --timeout=30s
      {{- include "cleanslate.sidecar" $root | nindent 6 }}
        - {name: registration, mountPath: /registration}
    {{- end }}
  volumes:
    - name: config
      configMap: {name: cleanslate-config}
    - name: dev
      hostPath: {path: /dev, type: Directory}
    {{- if $node }}
    # With a wrong kubeletDir these two are missing, and the pod says so.
    - name: kubelet
      hostPath: {path: {{ quote $kubelet }}, type: Directory}
    - name: registration
      hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}
    - name: socket
      hostPath: {path: {{ printf "%s/plugins/%s.csi.cleanslate.io" $kubelet $driver | quote }}, type: DirectoryOrCreate}
    - name: state
      hostPath: {path: {{ printf "%s/%s" (clean $v.stateDir) $driver | quote }}, type: DirectoryOrCreate}
    {{- else }}
    - name: socket
      emptyDir: {}
    - name: state
      emptyDir: {}
    {{- end }}
    {{- range $i, $directory := $directories }}
    - name: pool-{{ $i }}
      hostPath: {path: {{ quote $directory }}, type: DirectoryOrCreate}
    {{- end }}
    {{- if $lvm }}
    - name: lvm-locks
      hostPath: {path: /run/lock/lvm, type: DirectoryOrCreate}
    {{- end }}
{{- end }}
