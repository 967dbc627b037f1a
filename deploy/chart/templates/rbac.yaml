{{- range include "cleanslate.components" . | fromYamlArray }}
{{- $this := list $ . }}
{{- $local := eq . "local" }}
{{- $controller := ne . "nfs-node" }}
{{- $recycler := and (eq . "nfs-controller") (include "cleanslate.recyclePool" $) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "cleanslate.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cleanslate-{{ . }}
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if $controller }}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [cleanslate.io], resources: [erasurecertificates], verbs: [get, list, create{{ if include "cleanslate.keepCopies" $ }}, delete{{ end }}]}
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattributesclasses], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list, watch, patch]}
  {{- if include "cleanslate.snapshots" (list $ (ternary "local" "nfs" $local)) }}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
  {{- end }}
  {{- if $recycler }}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [update]}
  {{- end }}
  {{- else }}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list{{ if $.Values.deletePodOnLostLock }}, delete{{ end }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cleanslate-{{ . }}
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
{{ include "cleanslate.binding" (list $ . "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "cleanslate.metadata" $this | nindent 2 }}
rules:
  {{- if $controller }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [{{ quote $.Values.signingKeySecret }}]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  {{- end }}
  {{- if $local }}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- else if $controller }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, update], resourceNames: [cleanslate-pins]}
  {{- else }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get], resourceNames: [cleanslate-pins]}
  {{- end }}
  {{- if $.Values.openshift }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: [use], resourceNames: [privileged]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "cleanslate.metadata" $this | nindent 2 }}
{{ include "cleanslate.binding" (list $ . "Role") }}
{{- if $.Values.encryption.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cleanslate-{{ . }}
  namespace: {{ quote $.Values.encryption.keysNamespace }}
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
rules:
  {{- /* A node that copies a published volume needs that volume's key and the copy's. */}}
  - {apiGroups: [""], resources: [secrets], verbs: [get{{ if $controller }}, create, delete{{ end }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cleanslate-{{ . }}
  namespace: {{ quote $.Values.encryption.keysNamespace }}
  labels:
    {{- include "cleanslate.labels" $ | nindent 4 }}
{{ include "cleanslate.binding" (list $ . "Role") }}
{{- end }}
{{- end }}

{{/* Takes (list $ component kind). */}}
{{- define "cleanslate.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ last . }}, name: cleanslate-{{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: cleanslate-{{ index . 1 }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}
