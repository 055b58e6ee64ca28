{{- $cache := .Values.vllm.cache }}
{{- if and .Values.vllm.enabled $cache.enabled (not $cache.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "demur.vllm.metadata" . | nindent 2 }}
spec:
  accessModes: [{{ $cache.accessMode }}]
  {{- with $cache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ $cache.size }} }
{{- end }}
