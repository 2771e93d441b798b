# Strategic merge patches for the pods of model.yaml. Give this file with -pod-patches.
# A key is an application's name, or NAME/operator for its operator.
web:
  metadata:
    annotations: {prometheus.io/scrape: "true"}
  spec:
    serviceAccountName: default
    nodeSelector: {kubernetes.io/os: linux}
    containers:
      - name: main # the program
        envFrom:
          - secretRef: {name: payments, optional: true}
