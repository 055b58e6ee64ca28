{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host: name the host that clients will use." .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "demur.gateway.metadata" . | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range .Values.ingress.paths }}
          - path: {{ quote .path }}
            pathType: {{ .pathType }}
            backend:
              service: { name: {{ include "demur.name" $ }}, port: { name: http } }
          {{- end }}
{{- end }}
