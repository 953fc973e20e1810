{{- if .Values.networkPolicy.enabled }}
{{- range $component, $peer := dict "server" "worker" "worker" "server" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "paddock.name" $ }}-{{ $component }}
  labels: {{- include "paddock.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "paddock.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: metrics
        {{- if eq $component "server" }}
        - port: http
        {{- end }}
    - ports:
        - port: rpc
      from:
        - podSelector:
            matchLabels: {{- include "paddock.selector" (list $ $peer) | nindent 14 }}
{{- end }}
{{- end }}
