apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec-worker
spec:
  replicas: 2 # more than the events topic has partitions get no input
  selector:
    matchLabels: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8081"}
    spec:
      terminationGracePeriodSeconds: 45
      enableServiceLinks: false # their STREAMREC_ variables would be unknown settings
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: streamrec
          args: [worker]
          workingDir: /tmp # the only writable folder
          env:
            - {name: STREAMREC_CONFIG, value: /etc/streamrec/settings.toml}
          envFrom:
            - secretRef: {name: streamrec}
          ports:
            - {name: http, containerPort: 8081}
          startupProbe: # kernels are compiled at the first start
            {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: "1", memory: 1Gi}, limits: {cpu: "2", memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/streamrec, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: streamrec-settings}}
        - {name: scratch, emptyDir: {}}
