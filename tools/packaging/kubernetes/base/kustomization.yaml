apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cordon
labels:
  - pairs: {app.kubernetes.io/name: cordon}
    includeSelectors: true
resources: [namespace.yaml, daemonset.yaml, service.yaml]
images:
  - {name: cordon, newTag: 0.1.0}
configMapGenerator:
  # Its name holds a hash of the content, so a change rolls the pods.
  - name: cordon-config
    files: [cordon.toml, agents.toml]
  # Its name is fixed, so a change reaches the running pods, which reload.
  - name: cordon-ceilings
    files: [ceiling.toml]
    options: {disableNameSuffixHash: true}
