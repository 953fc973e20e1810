apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "paddock.name" . }}-server
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.server.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "paddock.selector" (list . "server") | nindent 6 }}
{{- if .Values.worker.minAvailable }}
---
# A DaemonSet's budget can only be a whole number that must stay available.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "paddock.name" . }}-worker
  labels: {{- include "paddock.labels" (list . "worker") | nindent 4 }}
spec:
  minAvailable: {{ .Values.worker.minAvailable }}
  selector:
    matchLabels: {{- include "paddock.selector" (list . "worker") | nindent 6 }}
{{- end }}
