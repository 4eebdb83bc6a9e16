# Replicas behind a Service, on port 7400. They need a token first:
#   openssl rand -hex 32 | kubectl create secret generic opd-token --from-file=token=/dev/stdin
apiVersion: apps/v1
kind: Deployment
metadata:
  name: opd
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: opd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: opd}
    spec:
      # The Service would fill the environment with OPD_ variables, where flags are read.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # More than the preStop pause and --stop-timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001 # which lets the daemon read the token
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A sidecar, so it stops after the daemon.
        - name: exporter
          image: opd
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          command: [opctl, metrics, --listen, "0.0.0.0:9464"]
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/opd, readOnly: true}
      containers:
        - name: opd
          image: opd
          imagePullPolicy: IfNotPresent
          args: [--tcp, "0.0.0.0:7400", --token-file, /etc/opd/token, --stop-timeout, "20000"]
          ports:
            - {name: opd, containerPort: 7400}
          # The port opens once the models have loaded. Health needs no token.
          startupProbe:
            grpc: {port: 7400}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 7400}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 7400}
            timeoutSeconds: 3
          lifecycle:
            # SIGTERM closes the port at once, so first let the Service stop sending to it.
            preStop:
              sleep: {seconds: 5}
          # The daemon takes its threads and its limits on memory from these.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/opd}
            - {name: token, mountPath: /etc/opd, readOnly: true}
      volumes:
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: token
          secret: {secretName: opd-token, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: opd
spec:
  selector: {app.kubernetes.io/name: opd}
  ports:
    - {name: opd, port: 7400, targetPort: opd}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: opd}
