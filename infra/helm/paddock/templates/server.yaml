{{- $server := .Values.server }}
{{- $settings := dict
  "listen" ":7480" "rpc-listen" ":7481" "metrics-listen" ":7483"
  "public-url" (printf "https://%s" (required "host is required" .Values.host)) "sandbox-domain" .Values.sandboxDomain "trusted-proxy" $server.trustedProxies
  "bucket-url" (required "bucket.url is required" .Values.bucket.url) "database-url" ""
  "vault-addr" (required "vault.address is required" .Values.vault.address) "vault-kubernetes-role" .Values.vault.role
  "vault-ca-file" (ternary "" "/etc/paddock/vault/ca.crt" (empty .Values.vault.caSecretName))
  "drain-delay" $server.drainDelaySeconds "drain-timeout" $server.drainTimeoutSeconds
}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "paddock.name" . }}-server
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
  annotations: {{- toYaml $server.serviceAccountAnnotations | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "paddock.name" . }}-server
  labels: {{- include "paddock.labels" (list . "server") | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "paddock.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "paddock.labels" (list . "server") | nindent 8 }}
    spec:
      serviceAccountName: {{ include "paddock.name" . }}-server
      automountServiceAccountToken: {{ not (empty .Values.vault.role) }}
      # Their variables would start with PADDOCK_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $server.drainDelaySeconds $server.drainTimeoutSeconds 10 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml (merge (dict "kubernetes.io/arch" "amd64") $server.nodeSelector) | nindent 8 }}
      tolerations: {{- toYaml $server.tolerations | nindent 8 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "paddock.selector" (list $ "server") | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          {{- include "paddock.image" (list . "server") | nindent 10 }}
          command: [paddock, server]
          env:
            - name: PADDOCK_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ required "database.secretName is required" .Values.database.secretName | quote }}, key: {{ quote .Values.database.secretKey }}}
            {{- include "paddock.settings" (list $settings $server.settings) | trim | nindent 12 }}
          envFrom:
            {{- with .Values.bucket.secretName }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- with $server.envFrom }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 7480}
            - {name: rpc, containerPort: 7481}
            - {name: metrics, containerPort: 7483}
          # A start includes the database's migrations.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{- toYaml $server.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.vault.caSecretName }}
            - {name: vault-ca, mountPath: /etc/paddock/vault, readOnly: true}
            {{- end }}
            {{- with $server.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.vault.caSecretName }}
        - name: vault-ca
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with $server.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
