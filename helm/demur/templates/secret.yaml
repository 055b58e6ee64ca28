{{- if not .Values.secrets.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "demur.name" .)).data | default dict }}
{{- $data := dict }}
{{- with .Values.secrets }}
  {{- range $entry, $given := dict "api-keys" (join "," .apiKeys) "upstream-key" .upstreamKey "hf-token" .hfToken }}
    {{- if $given }}{{ $_ := set $data $entry (b64enc $given) }}{{ end }}
  {{- end }}
{{- end }}
{{- $wanted := dict
  "generated-api-key" (eq (include "demur.apiKeysEntry" .) "generated-api-key")
  "generated-upstream-key" (and .Values.vllm.enabled (not .Values.secrets.upstreamKey)) }}
{{- range $entry, $isWanted := $wanted }}
  {{- if $isWanted }}{{ $_ := set $data $entry (get $kept $entry | default (randAlphaNum 40 | b64enc)) }}{{ end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "demur.gateway.metadata" . | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
