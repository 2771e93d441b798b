# A model to try, and to edit while it runs:
#
#   go run ./examples/kubernetes -model examples/kubernetes/model.yaml -namespace shop
#   kubectl port-forward --namespace shop service/web 8080
#   curl http://127.0.0.1:8080/
#
# docs/model-file.md lists every key.
model: shop
applications:
  web:
    image: busybox:1.37
    # Each unit adds a line to its page whenever it starts.
    command:
      - sh
      - -c
      - |
        echo "$GREETING from $(hostname), started $(date)" >>"$STORAGE_DATA/index.html"
        trap exit TERM
        busybox httpd -f -p "$PORT" -h "$STORAGE_DATA" & wait
    scale: 2
    env: {GREETING: hello}
    ports: [8080]
    storage:
      # A claim of the cluster's default storage class. For another, add
      # attributes: {storage-class: NAME}.
      data: {size: 64MiB, path: /data, on-remove: keep}
    # Each of these opens it to the outside, if the cluster has the means:
    # expose: {hostname: shop.example.com}
    # expose: {port: 18080, from: [192.0.2.0/24]}
