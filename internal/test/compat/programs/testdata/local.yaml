# A model to try, and to edit while it runs:
#
#   go run ./examples/local -model examples/local/model.yaml
#   curl http://127.0.0.1:18080/
#
# docs/model-file.md lists every key.
model: shop
applications:
  web:
    # The example host's own small server. Any that listens on $PORT will do.
    command: [chandler-example, serve]
    scale: 2
    env: {GREETING: hello}
    ports: [8080]
    storage:
      # Each unit counts its visits in $STORAGE_DATA. Scale down and up, or
      # restart the host, and the count goes on.
      data: {size: 64MiB, on-remove: keep}
    expose: {port: 18080, from: [127.0.0.1]}
  clock:
    # Its output goes to local-broker/logs in the data directory.
    command: [sh, -c, 'while date; do sleep 10; done']
