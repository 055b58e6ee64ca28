{{- $readsCards := and .Values.adapters.volume .Values.adapters.readCards }}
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
        {{- merge (include "demur.gateway.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/gateway/configmap.yaml") . | sha256sum | quote }}
        checksum/secrets: {{ pick .Values.secrets "apiKeys" "upstreamKey" | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "demur.pod" (list . .Values) | nindent 6 }}
      containers:
        - name: demur
          image: {{ include "demur.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - { name: DEMUR_CONFIG, value: /etc/demur/demur.toml }
            {{- with include "demur.apiKeysEntry" . }}
            - name: DEMUR_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: {{ include "demur.secretName" $ }}
                  key: {{ . }}
                  optional: {{ not (empty $.Values.config.allow_no_key) }}
            {{- end }}
            - name: DEMUR_UPSTREAM_KEY
              valueFrom:
                secretKeyRef: {{- include "demur.upstreamKeyRef" . | nindent 18 }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "demur.unprivileged" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: config, mountPath: /etc/demur, readOnly: true }
            {{- if $readsCards }}
            - { name: adapters, mountPath: /adapters, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: { name: {{ include "demur.name" . }} }
              {{- with .Values.profiles.existingConfigMap }}
              - configMap: { name: {{ quote . }} }
              {{- end }}
        {{- if $readsCards }}
        - name: adapters
          {{- toYaml .Values.adapters.volume | nindent 10 }}
        {{- end }}
