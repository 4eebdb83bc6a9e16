# The daemon beside an application, on a shared socket. Replace the container `application` with
# yours; the pod's template serves a Deployment as well.
apiVersion: batch/v1
kind: Job
metadata:
  name: opd-sidecar
spec:
  template:
    spec:
      restartPolicy: Never
      # A Service named opd would fill the environment with OPD_ variables, where flags are read.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The application stops first, and the daemon's --stop-timeout comes out of what is left.
      terminationGracePeriodSeconds: 30
      securityContext:
        # One user for both, since the daemon and its clients check each other's.
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: opd
          image: opd
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # which makes it a sidecar
          args: [--stop-timeout, "10000"]
          # The application starts once this has passed.
          startupProbe:
            exec: {command: [opctl, health]}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          livenessProbe:
            exec: {command: [opctl, health]}
            timeoutSeconds: 3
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
      containers:
        - name: application
          image: opd
          imagePullPolicy: IfNotPresent
          command: [opctl, bench, --op, add, --rate, "100", --duration, "1"]
          env:
            - {name: OPD_SOCKET, value: /run/opd/opd.sock}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/opd, readOnly: true}
      volumes:
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
