{{- range $role := list "gateway" "worker" }}
{{- $own := get $.Values $role }}
{{- $name := printf "%s-%s" (include "dropgate.name" $) $role }}
{{- $labels := include "dropgate.labels" (list $ $role) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ $labels }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{ $labels }}
      annotations:
        # New settings replace the pods. New rules do not.
        checksum/settings: {{ include "dropgate.settings" $ | sha256sum | quote }}
    spec:
      {{- include "dropgate.pod" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $.Values.shutdownDelaySeconds $.Values.drainSeconds 5 }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      containers:
        - {{- include "dropgate.container" $ | nindent 10 }}
          args: [run, --role, {{ $role }}, --ephemeral]
          env:
            {{- range $variable, $key := merge (dict) $own.secrets $.Values.secrets }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.secretName }}, key: {{ quote $key }}}
            {{- end }}
          ports:
            - {name: admin, containerPort: 9090}
            {{- if eq $role "gateway" }}
            - {name: http, containerPort: 8080}
            {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: admin}, periodSeconds: 1, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /healthz, port: admin}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: admin}, periodSeconds: 2, timeoutSeconds: 2}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/dropgate, readOnly: true}
            - {name: data, mountPath: /var/lib/dropgate}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ include "dropgate.name" $ }}-settings}}
        # Only a copy of the rules.
        - {name: data, emptyDir: {}}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ $labels }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $labels }}
{{- end }}
