{{- if .Values.vllm.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "demur.vllm.metadata" . | nindent 2 }}
spec:
  selector: {{- include "demur.vllm.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8000, targetPort: http }
{{- end }}
