# An example for Amazon EKS: RDS, S3 through an IAM role, the AWS Load Balancer Controller and kube-prometheus-stack.
# Workers need a node group with KVM, such as m6id.metal on Amazon Linux 2023, with the label
# paddock/worker=true and the taint paddock/worker:NoSchedule.
image:
  repository: 111122223333.dkr.ecr.us-east-1.amazonaws.com/paddock
  tag: v0.1.0

host: paddock.example.com
sandboxDomain: sandboxes.example.net

database:
  secretName: paddock-database

bucket:
  url: s3://example-paddock-snapshots?region=us-east-1

vault:
  address: https://vault.vault.svc:8200
  caSecretName: vault-ca

server:
  replicas: 3
  # The balancer takes longer than kube-proxy to stop sending to a pod.
  drainDelaySeconds: 20
  trustedProxies: [10.0.0.0/20, 10.0.16.0/20]
  serviceAccountAnnotations:
    # s3:ListBucket on the bucket; s3:GetObject, s3:PutObject and s3:DeleteObject on its objects.
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/paddock-server
  settings:
    backup-window: 7d
    smtp-url: smtp://SMTP_USER@email-smtp.us-east-1.amazonaws.com:587
    mail-from: paddock@example.com
  envFrom:
    # PADDOCK_SMTP_PASSWORD, PADDOCK_STRIPE_KEY and PADDOCK_STRIPE_WEBHOOK_SECRET
    - secretRef: {name: paddock-services}

worker:
  # Have the node's user data make XFS on the instance store, and mount it at volume in this folder.
  dataPath: /var/lib/paddock/worker
  priorityClassName: system-node-critical
  labels:
    region: us-east-1
  settings:
    pool: 16
    pool-max: 64
    memory-mib: 491520
    # The VPC's resolver, so that tenants' names are not looked up in the cluster's DNS.
    egress-resolver: 10.0.0.2:53

ingress:
  className: alb
  annotations:
    alb.ingress.kubernetes.io/scheme: internet-facing
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/listen-ports: '[{"HTTP": 80}, {"HTTPS": 443}]'
    alb.ingress.kubernetes.io/ssl-redirect: "443"
    alb.ingress.kubernetes.io/certificate-arn: arn:aws:acm:us-east-1:111122223333:certificate/CERTIFICATE_ID
    alb.ingress.kubernetes.io/healthcheck-path: /readyz
    alb.ingress.kubernetes.io/load-balancer-attributes: idle_timeout.timeout_seconds=3600,routing.http.preserve_host_header.enabled=true

monitoring:
  operator: true
  dashboard: true
  labels:
    release: kube-prometheus-stack
