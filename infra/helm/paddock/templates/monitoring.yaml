{{- $labels := merge (include "paddock.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.operator }}
{{- range list "server" "worker" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "paddock.name" $ }}-{{ . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "paddock.selector" (list $ .) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The alerts know the two roles by these names.
      relabelings:
        - {action: replace, targetLabel: job, replacement: paddock-{{ . }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "paddock.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "paddock.name" . }}-dashboard
  labels: {{- toYaml (merge (dict "grafana_dashboard" "1") $labels) | nindent 4 }}
data:
  paddock.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
