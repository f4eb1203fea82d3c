# For a cluster with no KVM device plugin. Only a privileged container may then open the node's /dev/kvm.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: daemonset.yaml
