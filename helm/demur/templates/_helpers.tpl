{{/* Short enough for "-vllm" to follow in a Service's name. */}}
{{- define "demur.name" -}}
{{- $usual := contains "demur" .Release.Name | ternary .Release.Name (printf "%s-demur" .Release.Name) }}
{{- .Values.fullnameOverride | default $usual | trunc 58 | trimSuffix "-" }}
{{- end }}

{{- define "demur.labels" -}}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "demur.gateway.selector" -}}
app.kubernetes.io/name: demur
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "demur.vllm.selector" -}}
app.kubernetes.io/name: vllm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "demur.gateway.metadata" -}}
name: {{ include "demur.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: demur
  {{- include "demur.labels" . | nindent 2 }}
{{- end }}

{{- define "demur.vllm.metadata" -}}
name: {{ include "demur.name" . }}-vllm
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: vllm
  {{- include "demur.labels" . | nindent 2 }}
{{- end }}

{{- define "demur.image" -}}
{{- $hint := "image.repository: no image of Demur is published. Run `docker build --push -t REPOSITORY:%s .` in its source, and set this to REPOSITORY." }}
{{- $repository := required (printf $hint .Chart.AppVersion) .Values.image.repository }}
{{- printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "demur.secretName" -}}
{{ .Values.secrets.existingSecret | default (include "demur.name" .) }}
{{- end }}

{{/* A generated key has an entry of its own, so that a given key which is taken away does not live on as it. */}}
{{- define "demur.apiKeysEntry" -}}
{{- if or .Values.secrets.apiKeys .Values.secrets.existingSecret }}api-keys
{{- else if not .Values.config.allow_no_key }}generated-api-key
{{- end }}
{{- end }}

{{- define "demur.upstreamKeyRef" -}}
{{- $isGiven := or .Values.secrets.upstreamKey .Values.secrets.existingSecret -}}
name: {{ include "demur.secretName" . }}
key: {{ if $isGiven }}upstream-key{{ else }}generated-upstream-key{{ end }}
optional: true
{{- end }}

{{/* What both kinds of pod share. Takes the root, and that kind's values. */}}
{{- define "demur.pod" -}}
{{- $root := index . 0 }}
{{- $own := index . 1 -}}
# Links would set DEMUR_PORT or VLLM_PORT to a Service's URL, and neither program starts with that.
enableServiceLinks: false
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ add $root.Values.drain.delaySeconds $root.Values.drain.graceSeconds 5 }}
securityContext: {{- toYaml $own.podSecurityContext | nindent 2 }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "runtimeClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with get $own $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "demur.unprivileged" -}}
allowPrivilegeEscalation: false
capabilities: { drop: [ALL] }
{{- end }}

{{- define "demur.lifecycle" -}}
preStop:
  exec: { command: [sleep, {{ .Values.drain.delaySeconds | int | quote }}] }
{{- end }}
