{{- define "dropgate.name" -}}
{{ contains "dropgate" .Release.Name | ternary .Release.Name (printf "%s-dropgate" .Release.Name) | trunc 54 | trimSuffix "-" }}
{{- end }}

{{/* Takes the root and a component's name. */}}
{{- define "dropgate.labels" -}}
{{- $root := first . -}}
{{ dict "app.kubernetes.io/name" "dropgate" "app.kubernetes.io/instance" $root.Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{/* The pods' dropgate.yaml. */}}
{{- define "dropgate.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- $ledger := $settings.ledger | default "" }}
{{- if not (or (kindIs "map" $ledger) (regexMatch "^(postgres|postgresql|mysql|mariadb)://" (toString $ledger))) }}
{{- fail "settings.ledger: must be PostgreSQL or MySQL. SQLite would be on a pod's own storage, and a restart would lose every order" }}
{{- end }}
{{- if not $settings.redis }}
{{- fail "settings.redis: required" }}
{{- end }}
{{- if hasKey $settings "sales" }}
{{- fail "settings.sales: belongs in `rules`. A pod with sales of its own would not follow the fleet" }}
{{- end }}
{{- if dig "admin" "tls" false $settings }}
{{- fail "settings.admin.tls: the chart's probes and job use plain HTTP" }}
{{- end }}
{{- $timeouts := dict "shutdown_delay" (printf "%ds" (int .Values.shutdownDelaySeconds)) "drain" (printf "%ds" (int .Values.drainSeconds)) }}
{{- $own := dict "listen" (dict "http" "0.0.0.0:8080") "admin" (dict "listen" "0.0.0.0:9090") "data_dir" "/var/lib/dropgate" "timeouts" $timeouts }}
{{- mergeOverwrite $settings $own | toYaml }}
{{- end }}

{{- define "dropgate.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "dropgate.container" -}}
name: dropgate
image: {{ required "image: required, such as registry.example/dropgate:0.4.0" .Values.image | quote }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}
