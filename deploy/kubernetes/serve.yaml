apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamrec-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: serve}
    spec:
      terminationGracePeriodSeconds: 45
      enableServiceLinks: false # their STREAMREC_ variables would be unknown settings
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: serve
          image: streamrec
          args: [serve]
          workingDir: /tmp # the only writable folder
          env:
            - {name: STREAMREC_CONFIG, value: /etc/streamrec/settings.toml}
            - name: STREAMREC_HTTP__TOKEN
              valueFrom: {secretKeyRef: {name: streamrec-token, key: token}}
          envFrom:
            - secretRef: {name: streamrec}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: # kernels are compiled at the first start
            {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {requests: {cpu: 250m, memory: 1Gi}, limits: {cpu: "2", memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/streamrec, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: streamrec-settings}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: streamrec
spec:
  selector: {app.kubernetes.io/name: streamrec, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8080, targetPort: http}
