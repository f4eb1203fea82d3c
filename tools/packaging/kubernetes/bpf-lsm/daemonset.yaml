apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cordon
  namespace: cordon
spec:
  template:
    spec:
      securityContext: {runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
      initContainers:
        - name: own-log
          command: [chown, "0:0", /var/log/cordon]
      containers:
        - name: cordon
          securityContext:
            capabilities:
              add: [BPF, PERFMON, SYS_ADMIN, SETUID, SETGID, SETFCAP, KILL, DAC_READ_SEARCH, SYS_PTRACE, NET_ADMIN]
