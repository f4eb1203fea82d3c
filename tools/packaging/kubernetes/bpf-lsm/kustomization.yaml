# For nodes with BPF LSM. Loading the programs takes root's capabilities; remote actions run as nobody.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: daemonset.yaml
configMapGenerator:
  - name: cordon-ceilings
    namespace: cordon
    behavior: merge
    files: [require-bpf.toml]
    options: {disableNameSuffixHash: true}
