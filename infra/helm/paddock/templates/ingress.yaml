{{- if .Values.ingress.enabled }}
{{- $hosts := list .Values.host }}
{{- with .Values.sandboxDomain }}{{ $hosts = append $hosts (printf "*.%s" .) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "paddock.name" . }}
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
  annotations: {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - secretName: {{ quote . }}
      hosts: {{ toJson $hosts }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "paddock.name" $ }}, port: {name: http}}
    {{- end }}
{{- end }}
