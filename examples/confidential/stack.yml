# Two confidential workers that run the same command. The gateway serves the one whose measurement its
# policy lists, and refuses the other, which never gets a call or the secret.
# The attester is simulated, so this runs on any machine and protects nothing.
#   qfaas up -f examples/confidential/stack.yml --attestation-policy examples/confidential/policy.toml
#   curl -i http://127.0.0.1:8080/function/approved
#   curl -i http://127.0.0.1:8080/function/tampered
# Then add the second measurement to policy.toml: it takes effect without a restart.
version: 1.0
provider:
  name: openfaas

functions:
  approved:
    fprocess: &command sh -c 'echo "I run as user `id -u`, and the password is `cat $QFAAS_SECRETS_DIR/password`."'
    labels:
      com.qfaas.confidential: "true"
    secrets: [password]
    environment:
      QFAAS_ATTESTER: simulated
      QFAAS_SIMULATED_MEASUREMENT: a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1a1
      QFAAS_SIMULATED_HOST_DATA: d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0
  tampered:
    fprocess: *command
    labels:
      com.qfaas.confidential: "true"
    secrets: [password]
    environment:
      QFAAS_ATTESTER: simulated
      QFAAS_SIMULATED_MEASUREMENT: b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2b2
      QFAAS_SIMULATED_HOST_DATA: d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0
