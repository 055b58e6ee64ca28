{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "demur.vllm.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- if .Values.vllm.enabled }}
      {{- include "demur.vllm.selector" . | nindent 6 }}
      {{- else }}
      {{- toYaml .Values.networkPolicy.engineLabels | nindent 6 }}
      {{- end }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "demur.gateway.selector" . | nindent 14 }}
        {{- if .Values.audit.enabled }}
        # The Job, whose judge model may be there.
        - podSelector:
            matchLabels: {{- include "demur.audit.selector" . | nindent 14 }}
        {{- end }}
        {{- with .Values.networkPolicy.extraFrom }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
