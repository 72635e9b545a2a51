{{- $gateways := include "dropgate.labels" (list . "gateway") }}
{{- $workers := include "dropgate.labels" (list . "worker") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dropgate.name" . }}
  labels: {{ $gateways }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{ $gateways }}
  ports:
    - {name: http, port: {{ .Values.gateway.service.port }}, targetPort: http}
---
# The operator API, for the shop's checkout, the dashboard and `apply`.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dropgate.name" . }}-admin
  labels: {{ $workers }}
spec:
  selector: {{ $workers }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
