{{- if .Values.monitoring.enabled }}
{{- $labels := merge (include "dropgate.labels" (list . "monitoring") | fromJson) .Values.monitoring.labels | toJson }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "dropgate.name" . }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dropgate, app.kubernetes.io/instance: {{ quote .Release.Name }}}
  podMetricsEndpoints:
    - port: admin
      interval: 5s
      relabelings:
        # The alerts look for jobs that start with "dropgate".
        - {targetLabel: job, replacement: "dropgate/{{ .Release.Namespace }}/{{ .Release.Name }}"}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "dropgate.name" . }}
  labels: {{ $labels }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
