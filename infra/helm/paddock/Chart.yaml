apiVersion: v2
name: paddock
description: MicroVM sandboxes for AI agents. PostgreSQL, Vault and the bucket are external.
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
