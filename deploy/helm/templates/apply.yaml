{{- if .Values.rules }}
{{- $name := include "dropgate.name" . }}
{{- $labels := include "dropgate.labels" (list . "apply") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-rules
  labels: {{ $labels }}
# As bytes, since a catalogue may be in any encoding.
binaryData:
  {{- range $file, $content := merge (dict "rules.yaml" .Values.rules) .Values.ruleFiles }}
  {{ quote $file }}: {{ b64enc $content | quote }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-apply
  labels: {{ $labels }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  # The same rules twice change nothing.
  backoffLimit: 3
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      {{- include "dropgate.pod" . | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - {{- include "dropgate.container" . | nindent 10 }}
          args: [apply, rules.yaml{{ if .Values.force }}, --force{{ end }}]
          env:
            - {name: DROPGATE_ADMIN, value: "http://{{ $name }}-admin:9090"}
            - name: DROPGATE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.secretName }}, key: {{ quote .Values.secrets.DROPGATE_TOKEN }}}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            - {name: rules, mountPath: /etc/dropgate, readOnly: true}
      volumes:
        - {name: rules, configMap: {name: {{ $name }}-rules}}
{{- end }}
