apiVersion: v1
kind: Service
metadata:
  name: cordon
spec:
  ports:
    - {name: https, port: 443, targetPort: https}
