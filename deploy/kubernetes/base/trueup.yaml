# `trueup install` embeds this file. The Secret trueup-config is not here, as it holds credentials.
apiVersion: v1
kind: Namespace
metadata:
  name: trueup-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trueup
  namespace: trueup-system
---
# A repository may hold any kind, RBAC included. An app's `serviceAccount` narrows this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trueup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - kind: ServiceAccount
    name: trueup
    namespace: trueup-system
---
apiVersion: v1
kind: Service
metadata:
  name: trueup
  namespace: trueup-system
  labels:
    app.kubernetes.io/name: trueup
spec:
  selector:
    app.kubernetes.io/name: trueup
  ports:
    - name: http
      port: 8484
      targetPort: http
    # Nothing listens here until the configuration says `page: 0.0.0.0:8485`.
    - name: page
      port: 8485
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trueup
  namespace: trueup-system
  labels:
    app.kubernetes.io/name: trueup
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # A broken upgrade leaves the old pods running, so that they can apply its fix.
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: trueup
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trueup
    spec:
      serviceAccountName: trueup
      # The Service would add TRUEUP_* variables, which is trueup's own prefix.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: trueup
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: trueup
          image: localhost/trueup:0.1.0
          args: [run, --config, /etc/trueup/config.yaml, --listen, "0.0.0.0:8484"]
          env:
            - name: TRUEUP_STATE_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: HOME
              value: /home/trueup
            - name: XDG_CACHE_HOME
              value: /var/cache
          ports:
            - name: http
              containerPort: 8484
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No limit: the peak is Helm's, and depends on the largest chart.
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/trueup
              readOnly: true
            - name: cache
              mountPath: /var/cache
            - name: home
              mountPath: /home/trueup
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          secret:
            secretName: trueup-config
            defaultMode: 288 # 0440
        - name: cache
          emptyDir: {}
        - name: home
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trueup
  namespace: trueup-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: trueup
