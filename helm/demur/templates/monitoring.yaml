{{- $metadata := include "demur.gateway.metadata" . }}
{{- if .Values.serviceMonitor.enabled }}
{{- $isShut := and .Values.networkPolicy.enabled (not .Values.networkPolicy.extraFrom) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- mergeOverwrite (fromYaml $metadata) (dict "labels" .Values.serviceMonitor.additionalLabels) | toYaml | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [demur{{ if and .Values.vllm.enabled (not $isShut) }}, vllm{{ end }}]
  endpoints:
    - { port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }} }
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- mergeOverwrite (fromYaml $metadata) (dict "labels" .Values.prometheusRule.additionalLabels) | toYaml | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboards.enabled }}
{{- $own := set (pick .Values.grafanaDashboards "labels" "annotations") "name" (printf "%s-dashboard" (include "demur.name" .)) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- mergeOverwrite (fromYaml $metadata) $own | toYaml | nindent 2 }}
data:
  demur.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
