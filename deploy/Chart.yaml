apiVersion: v2
name: qfaas
description: A serverless gateway for OpenFaaS functions that speaks QUIC to its workers
type: application
version: 0.1.0
appVersion: 0.1.0
# One LoadBalancer Service may mix TCP and UDP since 1.26.
kubeVersion: ">=1.26.0-0"
keywords: [serverless, openfaas, quic]
annotations:
  licenses: Apache-2.0
