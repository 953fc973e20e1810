apiVersion: v1
kind: Service
metadata:
  name: {{ include "paddock.name" . }}
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
spec:
  selector: {{- include "paddock.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Headless, so that a worker sees every server and moves on when one fails.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "paddock.name" . }}-rpc
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "paddock.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: rpc, port: 7481, targetPort: rpc}
