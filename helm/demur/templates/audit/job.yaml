{{- if .Values.audit.jobArgs }}
{{- $pod := include "demur.gateway.pod" . | fromYaml }}
{{- /* What keeps the gateways apart could leave the Job no node. */}}
{{- $pod = set (omit $pod "topologySpreadConstraints") "affinity" (omit $pod.affinity "podAntiAffinity") }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "demur.audit.metadata" . | nindent 2 }}
spec:
  # The statuses 3 and 4 of `audit check` are verdicts, and a second `audit sample` would be a second draw.
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- merge (include "demur.audit.selector" . | fromYaml) (include "demur.podLabels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "demur.pod" (list . $pod) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: demur
          {{- include "demur.container" . | nindent 10 }}
          args:
            {{- /* Kubernetes would expand $(NAME) in a user's name. */}}
            {{- range .Values.audit.jobArgs }}
            - {{ replace "$" "$$" . | toJson }}
            {{- end }}
      volumes: {{- include "demur.volumes" . | nindent 8 }}
{{- end }}
