# Three nodes. README.md says how to make the image and the Secret.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agtp-host
spec:
  replicas: 3
  serviceName: agtp-host-nodes
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: agtp-host}
  template:
    metadata:
      labels: {app: agtp-host}
    spec:
      terminationGracePeriodSeconds: 80
      securityContext: {runAsUser: 4480, runAsNonRoot: true, fsGroup: 4480, fsGroupChangePolicy: OnRootMismatch}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: agtp-host}
      initContainers:
        # A node changes its own keys at a rotation, so those that it has are kept.
        - name: unpack
          image: agtp-host
          command: [sh, -ec]
          args:
            - |
              mkdir -p -m 700 /volume/site
              tar -xzf /secret/site.tgz -C /volume/site --exclude=./keys
              tar -xzf /secret/site.tgz -C /volume/site --skip-old-files ./keys
          volumeMounts:
            - {name: volume, mountPath: /volume}
            - {name: secret, mountPath: /secret, readOnly: true}
      containers:
        - name: agtp-host
          image: agtp-host
          args: [serve, /volume/site, --log-format, json]
          env:
            - name: AGTP_DATABASE
              valueFrom:
                secretKeyRef: {name: agtp-host, key: database}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: AGTP_NODE
              value: $(POD_NAME).agtp-host-nodes
          ports:
            - {name: agtp, containerPort: 4480}
            - {name: admin, containerPort: 4481}
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 2
          # So that the Service has dropped the pod before it stops listening.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts:
            - {name: volume, mountPath: /volume}
      volumes:
        - name: secret
          secret:
            secretName: agtp-host
            items: [{key: site.tgz, path: site.tgz}]
  volumeClaimTemplates:
    - metadata:
        name: volume
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
# The nodes reach each other by these names.
apiVersion: v1
kind: Service
metadata:
  name: agtp-host-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: agtp-host}
  ports: [{name: agtp, port: 4480}]
---
# Limits go by a client's address, which `Local` keeps.
apiVersion: v1
kind: Service
metadata:
  name: agtp-host
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: agtp-host}
  ports: [{name: agtp, port: 4480}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agtp-host
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agtp-host}
