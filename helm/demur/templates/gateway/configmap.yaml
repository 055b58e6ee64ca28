{{- $own := printf "http://%s-vllm:8000/v1" (include "demur.name" .) }}
{{- $settings := deepCopy .Values.config }}
{{- $_ := set $settings "upstream" (.Values.upstream | default $own) }}
{{- $_ = set $settings "grace" .Values.drain.graceSeconds }}
{{- /* Not the volume's root, which belongs to the pod's group, and where sheets lie. */}}
{{- if .Values.audit.enabled }}{{ $_ = set $settings "audit" "/audit/record" }}{{ end }}
{{- $folders := dict }}
{{- range $name, $adapter := .Values.adapters.modules }}
  {{- if $adapter.path }}{{ $_ = set $folders $name (printf "/adapters/%s" $adapter.path) }}{{ end }}
{{- end }}
{{- if and $folders .Values.adapters.readCards }}{{ $_ = set $settings "adapters" $folders }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "demur.gateway.metadata" . | nindent 2 }}
data:
  {{- /* Helm holds every number of a values file as a float, and some versions write 5 as 5.0. */}}
  demur.toml: |
    {{- regexReplaceAll `(?m)( = -?\d+)\.0$` (toToml $settings) "${1}" | trim | nindent 4 }}
  {{- range $name, $profile := .Values.profiles.files }}
  {{ $name }}.json: {{ toJson $profile }}
  {{- end }}
