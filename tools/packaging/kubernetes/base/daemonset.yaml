apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cordon
spec:
  template:
    spec:
      nodeSelector:
        kubernetes.io/arch: amd64
        cordon/kvm: "true"
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, the drain_timeout of 30 s, and time to flush the sinks.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        fsGroup: 10001
      initContainers:
        # The kubelet makes a host path root's.
        - name: own-log
          image: cordon
          command: [chown, "10001:10001", /var/log/cordon]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: log, mountPath: /var/log/cordon}
      containers:
        - name: cordon
          image: cordon
          # The device keeps the node's owner, usually root:kvm, and that group's number differs between nodes. So
          # root only looks it up, and becomes uid 10001 with that group and no capability.
          command:
            - sh
            - -c
            - exec setpriv --reuid 10001 --regid 10001 --groups "`stat -c %g /dev/kvm`" cordon "$@"
            - cordon
          args: [serve, --config, /etc/cordon/config/cordon.toml]
          ports:
            - {name: https, containerPort: 8443}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits:
              memory: 8Gi
              # From a device plugin, which gives /dev/kvm to a container that is not privileged.
              devices.kubevirt.io/kvm: "1"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [SETUID, SETGID]}
            # The runtime's default profiles forbid the user namespace and mounts that jail each cell.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          startupProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /v1/openapi.json, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            # Keeps serving until the Service has stopped sending to this pod.
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: config, mountPath: /etc/cordon/config, readOnly: true}
            - {name: ceilings, mountPath: /etc/cordon/ceiling.d, readOnly: true}
            - {name: tls, mountPath: /etc/cordon/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/cordon/tokens, readOnly: true}
            - {name: log, mountPath: /var/log/cordon}
            - {name: cache, mountPath: /var/cache/cordon}
            - {name: run, mountPath: /run/cordon}
      volumes:
        - {name: config, configMap: {name: cordon-config}}
        - {name: ceilings, configMap: {name: cordon-ceilings}}
        - {name: tls, secret: {secretName: cordon-tls, defaultMode: 0440}}
        - {name: tokens, secret: {secretName: cordon-tokens, defaultMode: 0440}}
        # The audit log outlives the pod.
        - {name: log, hostPath: {path: /var/log/cordon, type: DirectoryOrCreate}}
        - {name: cache, emptyDir: {}}
        - {name: run, emptyDir: {medium: Memory}}
