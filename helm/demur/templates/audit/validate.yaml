{{- $audit := .Values.audit }}
{{- if and $audit.jobArgs .Release.IsUpgrade }}
{{- fail "audit.jobArgs: Helm would keep them in its history, and run them again. Use `helm template --show-only templates/audit/job.yaml`, as in docs/deployment.md." }}
{{- end }}
{{- if and $audit.jobArgs (not $audit.enabled) }}
{{- fail "audit.jobArgs: there is no record without audit.enabled. Give the release's values too, from `helm get values`." }}
{{- end }}

{{- if $audit.enabled }}
{{- if and (eq $audit.accessMode "ReadWriteOnce") (or .Values.autoscaling.enabled (gt (int .Values.replicaCount) 1)) }}
{{- fail "audit.accessMode: replicas share one record, so they need ReadWriteMany. For ReadWriteOnce, set replicaCount=1 and no autoscaling." }}
{{- end }}

{{- if eq (.Values.podSecurityContext.fsGroupChangePolicy | default "") "Always" }}
{{- fail "podSecurityContext.fsGroupChangePolicy: Always would open the audit record's files to their group at each mount." }}
{{- end }}

{{- /* On a full volume nothing is recorded, and `forget` has no room to work. */}}
{{- $megabytes := dict "M" 0.95 "Mi" 1 "G" 953 "Gi" 1024 "T" 953674 "Ti" 1048576 }}
{{- $room := mulf (regexFind "^[0-9.]+" $audit.size) (get $megabytes (regexFind "[MGT]i?$" $audit.size)) }}
{{- $cap := .Values.config.audit_max_mb | default 1024 }}
{{- if and (not $audit.existingClaim) (lt $room (mulf $cap 1.25)) }}
{{- fail (printf "audit.size: %s must be at least a quarter over config.audit_max_mb, which is %d." $audit.size (int $cap)) }}
{{- end }}
{{- end }}
