apiVersion: apps/v1
kind: Deployment
metadata: {{- include "demur.gateway.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "demur.gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "demur.gateway.selector" . | fromYaml) (include "demur.podLabels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/gateway/configmap.yaml") . | sha256sum | quote }}
        checksum/secrets: {{ pick .Values.secrets "apiKeys" "upstreamKey" | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "demur.pod" (list . (include "demur.gateway.pod" . | fromYaml)) | nindent 6 }}
      containers:
        - name: demur
          {{- include "demur.container" . | nindent 10 }}
          ports:
            - { name: http, containerPort: 8000 }
          # /ready asks the engine, and /health does not: an engine that is down restarts no gateway.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 8
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 8
          lifecycle: {{- include "demur.lifecycle" . | nindent 12 }}
      volumes: {{- include "demur.volumes" . | nindent 8 }}
