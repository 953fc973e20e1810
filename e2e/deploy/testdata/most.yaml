# Over least.yaml, this takes the branches that the example for EKS does not.
image: {pullSecrets: [{name: registry}]}
sandboxDomain: sandboxes.test
bucket: {secretName: bucket}
vault: {role: ""}
server:
  imageTag: v2
  maxUnavailable: 50%
  drainDelaySeconds: 0
  settings: {vault-token-file: /token/token, close-sign-up: false, payment-grace: 8640000}
  envFrom: [{secretRef: {name: more}}]
  volumes: [{name: token, secret: {secretName: token}}]
  volumeMounts: [{name: token, mountPath: /token}]
  nodeSelector: {pool: small}
  tolerations: [{key: small, operator: Exists}]
worker:
  firecrackerPath: /opt/firecracker
  maxUnavailable: 10%
  minAvailable: 0
  labels: {region: eu, "a: b": c d}
  settings: {memory-mib: 2097152, disk-overcommit: 1.5, egress-allow-private: [10.8.0.0/16, 10.9.0.0/16]}
  envFrom: [{configMapRef: {name: mirrors}}]
  volumes: [{name: roots, configMap: {name: roots}}]
  volumeMounts: [{name: roots, mountPath: /roots}]
ingress: {tlsSecretName: tls}
networkPolicy: {enabled: false}
