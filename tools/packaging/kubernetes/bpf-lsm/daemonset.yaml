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
          securityContext:
            capabilities:
              add: [BPF, PERFMON, SYS_ADMIN, SETUID, SETGID, SETFCAP, KILL, DAC_READ_SEARCH, SYS_PTRACE, NET_ADMIN]
