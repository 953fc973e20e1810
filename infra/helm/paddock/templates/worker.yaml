{{- $worker := .Values.worker }}
{{- $labels := list "host=$(NODE_NAME)" }}
{{- range $name, $value := $worker.labels }}{{ $labels = append $labels (printf "%s=%s" $name $value) }}{{ end }}
{{- $settings := dict
  "server" (printf "%s-rpc.%s.svc:7481" (include "paddock.name" .) .Release.Namespace) "join-token" ""
  "listen" ":7482" "advertise" "$(POD_IP):7482" "metrics-listen" ":7484" "label" $labels
  "data" $worker.dataPath "image-cache" $worker.cachePath "vmm-mount-namespace" "/proc/1/ns/mnt"
  "driver" "firecracker" "firecracker-dir" $worker.firecrackerPath "download-firecracker" (empty $worker.firecrackerPath)
}}
# VMs outlive this pod, and the next one adopts them. They are in the node's PID and mount namespaces,
# in cgroups at the node's root, and in network namespaces that are pinned under its /run/paddock.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "paddock.name" . }}-worker
  labels: {{- include "paddock.labels" (list . "worker") | nindent 4 }}
spec:
  # Two workers cannot share a node's folder, so the old one stops first.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $worker.maxUnavailable }}}
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "paddock.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "paddock.labels" (list . "worker") | nindent 8 }}
      annotations:
        karpenter.sh/do-not-disrupt: "true"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      priorityClassName: {{ quote $worker.priorityClassName }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml (merge (dict "kubernetes.io/arch" "amd64") $worker.nodeSelector) | nindent 8 }}
      tolerations: {{- toYaml $worker.tolerations | nindent 8 }}
      initContainers:
        # On cgroup v1, a runtime finds a container's processes in hierarchies that VMs do not leave.
        - name: require-cgroup-v2
          {{- include "paddock.image" (list . "worker") | nindent 10 }}
          command: [sh, -c, 'test -e /sys/fs/cgroup/cgroup.controllers || { echo "this node needs cgroup v2, or VMs would end with the pod"; exit 1; }']
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $worker.resources | nindent 12 }}
      containers:
        - name: worker
          {{- include "paddock.image" (list . "worker") | nindent 10 }}
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, --, paddock, worker]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: PADDOCK_JOIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $worker.joinSecretName }}, key: token}
            {{- include "paddock.settings" (list $settings $worker.settings) | trim | nindent 12 }}
          envFrom: {{- toYaml $worker.envFrom | nindent 12 }}
          ports:
            - {name: rpc, containerPort: 7482}
            - {name: metrics, containerPort: 7484}
          # A node's first start builds the guests' kernel and base disk.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{- toYaml $worker.resources | nindent 12 }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
          volumeMounts:
            - {name: data, mountPath: {{ quote $worker.dataPath }}, mountPropagation: Bidirectional}
            - {name: run, mountPath: /run/paddock, mountPropagation: Bidirectional}
            - {name: cache, mountPath: {{ quote $worker.cachePath }}}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: kvm, mountPath: /dev/kvm}
            {{- with $worker.firecrackerPath }}
            - {name: firecracker, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}
            {{- with $worker.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: data, hostPath: {path: {{ quote $worker.dataPath }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/paddock, type: DirectoryOrCreate}}
        - {name: cache, hostPath: {path: {{ quote $worker.cachePath }}, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: kvm, hostPath: {path: /dev/kvm, type: CharDevice}}
        {{- with $worker.firecrackerPath }}
        - {name: firecracker, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- with $worker.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
