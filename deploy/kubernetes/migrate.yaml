apiVersion: batch/v1
kind: Job
metadata:
  name: streamrec-migrate
spec:
  ttlSecondsAfterFinished: 300 # a Job cannot be changed, so it has to be gone before the next one is applied
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      enableServiceLinks: false # their STREAMREC_ variables would be unknown settings
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: migrate
          image: streamrec
          args: [migrate]
          workingDir: /tmp # the only writable folder
          env:
            - {name: STREAMREC_CONFIG, value: /etc/streamrec/settings.toml}
          envFrom:
            - secretRef: {name: streamrec}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {cpu: "1", memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/streamrec, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: streamrec-settings}}
        - {name: scratch, emptyDir: {}}
