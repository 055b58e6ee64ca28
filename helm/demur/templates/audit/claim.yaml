{{- $audit := .Values.audit }}
{{- if and $audit.enabled (not $audit.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "demur.audit.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $audit.accessMode }}]
  {{- with $audit.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ $audit.size }} }
{{- end }}
