apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cleanslate.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- include "cleanslate.config" . | nindent 4 }}
{{- range include "cleanslate.components" . | fromYamlArray }}
{{- $this := list $ . }}
---
apiVersion: apps/v1
kind: {{ ternary "Deployment" "DaemonSet" (eq . "nfs-controller") }}
metadata:
  {{- include "cleanslate.metadata" $this | nindent 2 }}
spec:
  {{- if eq . "nfs-controller" }}
  replicas: {{ $.Values.controller.replicas }}
  # The old pod has the host's port until it is gone.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "cleanslate.selector" $this | nindent 6 }}
  template:
    {{- include "cleanslate.pod" $this | nindent 4 }}
{{- end }}
