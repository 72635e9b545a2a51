apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dropgate.name" . }}-settings
  labels: {{ include "dropgate.labels" (list . "settings") }}
data:
  dropgate.yaml: {{ include "dropgate.settings" . | toJson }}
