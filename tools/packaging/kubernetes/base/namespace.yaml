apiVersion: v1
kind: Namespace
metadata:
  name: cordon
  labels:
    # The baseline level forbids the unconfined profiles and the host path in daemonset.yaml.
    pod-security.kubernetes.io/enforce: privileged
