applications:
  server:
    command: server --port $(PORT)
    ports: [8080]
    user: 101:103
    update: stop-first
    min-ready: 1m30s
    stop: {signal: QUIT, grace: 500ms}
    init: [[mkdir, -p, run], [./prepare]]
    files: {conf.d/site.conf: "listen $(PORT); $$(PORT)"}
    secret-files: {key: hunter2}
    operator: {command: [operate], secret-env: {TOKEN: hunter2}}
  dns:
    command: [resolver, --port, $(PORT)]
    ports: [53/udp]
    update: start-first
    expose: {port: 5353:53/udp, from: [10.0.0.0/8, 192.0.2.7]}
  archive:
    command: [archiver]
    storage:
      old: {size: 64MiB, import: web-data-0-0b6f3c1e-5d2a-4c7b-9e41-7a8d2f6b1c90}
