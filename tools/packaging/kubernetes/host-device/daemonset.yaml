apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cordon
  namespace: cordon
spec:
  template:
    spec:
      initContainers:
        - name: own-log
          command: [chown, "0:0", /var/log/cordon]
      containers:
        - name: cordon
          command: [cordon]
          resources:
            limits: {devices.kubevirt.io/kvm: null}
          securityContext: {privileged: true, allowPrivilegeEscalation: true, capabilities: null}
          volumeMounts:
            - {name: kvm, mountPath: /dev/kvm}
      volumes:
        - {name: kvm, hostPath: {path: /dev/kvm, type: CharDevice}}
