# Two replicas of the host, on one PostgreSQL database. Put your own image in both
# places below, and your database in -state. Then, in the model's namespace:
#   printf %s "$PASSWORD" | kubectl create secret generic chandler-database --from-file=password=/dev/stdin
#   kubectl create configmap chandler-model --from-file=model.yaml
#   kubectl apply --filename rbac.yaml --filename replicas.yaml
#
# A newline at the end of the Secret would be part of the password.
#
# It is a StatefulSet, so that a new pod remembers which model file it last saw. Its
# claims use the cluster's default storage class.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: chandler}
spec:
  replicas: 2
  serviceName: chandler
  podManagementPolicy: Parallel
  selector: {matchLabels: {app.kubernetes.io/name: chandler}}
  template:
    metadata: {labels: {app.kubernetes.io/name: chandler}}
    spec:
      serviceAccountName: chandler
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: chandler}}
      containers:
        - name: host
          image: registry.example/chandler-example:1
          args:
            - -state=postgres://chandler@db.example/chandler?sslmode=require
            - -model=/model/model.yaml
            - -data=/data
            # The page has no authentication. A NetworkPolicy can keep pods from it.
            - -listen=0.0.0.0:7070
            - -agent-image=registry.example/chandler-example:1
            - -login=0.0.0.0:17070
            - -advertise=chandler
          env:
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: chandler-database, key: password}}
          ports:
            - {name: status, containerPort: 7070}
            - {name: login, containerPort: 17070}
          livenessProbe: {httpGet: {path: /healthz, port: status}, initialDelaySeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: status}, periodSeconds: 5, timeoutSeconds: 4}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: model, configMap: {name: chandler-model}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 16Mi}}
---
# The agent logs in here, at either replica.
apiVersion: v1
kind: Service
metadata: {name: chandler}
spec:
  selector: {app.kubernetes.io/name: chandler}
  ports: [{name: login, port: 17070, targetPort: login}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: chandler}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: chandler}}
