{{- if .Values.createNamespace }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Release.Namespace }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
  # It holds the signing key and the pins.
  annotations:
    {{- include "cleanslate.keep" . | nindent 4 }}
{{- end }}
{{- if .Values.encryption.enabled }}
{{- if eq .Values.encryption.keysNamespace .Release.Namespace }}
{{- fail "encryption.keysNamespace must be a namespace of its own, as the driver may read and delete every Secret there" }}
{{- end }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Values.encryption.keysNamespace }}
  # Deleting it destroys every encrypted volume.
  annotations:
    {{- include "cleanslate.keep" . | nindent 4 }}
{{- end }}

{{- define "cleanslate.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
