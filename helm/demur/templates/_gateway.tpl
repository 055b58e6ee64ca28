{{/* What the gateway's pods share with the Job that runs the audit commands. */}}

{{- define "demur.audit.name" -}}
{{ include "demur.name" . | trunc 57 | trimSuffix "-" }}-audit
{{- end }}

{{- define "demur.audit.selector" -}}
app.kubernetes.io/name: demur-audit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "demur.audit.metadata" -}}
name: {{ include "demur.audit.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: demur-audit
  {{- include "demur.labels" . | nindent 2 }}
{{- end }}

{{- define "demur.podLabels" -}}
{{- $own := ternary (dict "demur/audit" (include "demur.name" .)) dict .Values.audit.enabled }}
{{- merge $own .Values.podLabels | toYaml }}
{{- end }}

{{/* The values for "demur.pod", with what the record's volume needs. */}}
{{- define "demur.gateway.pod" -}}
{{- $pod := pick .Values "podSecurityContext" "nodeSelector" "tolerations" "topologySpreadConstraints" | deepCopy }}
{{- $_ := set $pod "affinity" (deepCopy (.Values.affinity | default dict)) }}
{{- if .Values.audit.enabled }}
  {{- /* The group is given the volume while it is empty. By default each mount would give it every file. */}}
  {{- $group := dict "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- range pick .Values.podSecurityContext "runAsGroup" }}{{ $_ = set $group "fsGroup" . }}{{ end }}
  {{- $_ = set $pod "podSecurityContext" (mergeOverwrite $group $pod.podSecurityContext) }}
  {{- /* One node has such a volume, so a rollout's new pod and the Job must go there. The first pod is free. */}}
  {{- if eq .Values.audit.accessMode "ReadWriteOnce" }}
    {{- $mounters := dict "matchLabels" (dict "demur/audit" (include "demur.name" .)) }}
    {{- $together := dict "labelSelector" $mounters "topologyKey" "kubernetes.io/hostname" }}
    {{- $near := $pod.affinity.podAffinity | default dict }}
    {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
    {{- $_ = set $near $required (append (get $near $required | default list) $together) }}
    {{- $_ = set $pod.affinity "podAffinity" $near }}
  {{- end }}
{{- end }}
{{- toYaml $pod }}
{{- end }}

{{- define "demur.container" -}}
image: {{ include "demur.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- if .Values.audit.enabled }}
workingDir: /audit
{{- end }}
env:
  - { name: DEMUR_CONFIG, value: /etc/demur/demur.toml }
  {{- with include "demur.apiKeysEntry" . }}
  - name: DEMUR_API_KEYS
    valueFrom:
      secretKeyRef:
        name: {{ include "demur.secretName" $ }}
        key: {{ . }}
        optional: {{ not (empty $.Values.config.allow_no_key) }}
  {{- end }}
  - name: DEMUR_UPSTREAM_KEY
    valueFrom:
      secretKeyRef: {{- include "demur.upstreamKeyRef" . | nindent 8 }}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  readOnlyRootFilesystem: true
  {{- include "demur.unprivileged" . | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - { name: config, mountPath: /etc/demur, readOnly: true }
  {{- if and .Values.adapters.volume .Values.adapters.readCards }}
  - { name: adapters, mountPath: /adapters, readOnly: true }
  {{- end }}
  {{- if .Values.audit.enabled }}
  - { name: audit, mountPath: /audit }
  {{- end }}
  - { name: tmp, mountPath: /tmp }
{{- end }}

{{- define "demur.volumes" -}}
- name: config
  projected:
    sources:
      - configMap: { name: {{ include "demur.name" . }} }
      {{- with .Values.profiles.existingConfigMap }}
      - configMap: { name: {{ quote . }} }
      {{- end }}
{{- if and .Values.adapters.volume .Values.adapters.readCards }}
{{- $source := deepCopy .Values.adapters.volume }}
{{- /* Or the record's fsGroup would take these files from vLLM's group. */}}
{{- with $source.persistentVolumeClaim }}{{ $_ := set . "readOnly" true }}{{ end }}
- name: adapters
  {{- toYaml $source | nindent 2 }}
{{- end }}
{{- if .Values.audit.enabled }}
- name: audit
  persistentVolumeClaim: { claimName: {{ .Values.audit.existingClaim | default (include "demur.audit.name" .) | quote }} }
{{- end }}
# For the sockets between workers, and for putting an .xlsx sheet together.
- name: tmp
  emptyDir: { medium: Memory }
{{- end }}
