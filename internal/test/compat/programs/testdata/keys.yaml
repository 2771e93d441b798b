# Each key and form of value that the documented examples leave out.
applications:
  all:
    image: registry.example/all:1
    pull: {username: me, password: hunter2}
    command: server --port $(PORT)
    scale: "3"
    env: {A: 007, B: 1.10, C: yes, D: null, E: ~, F: "", HOSTS: "a,b"}
    secret-env: {TOKEN: hunter2}
    ports: [8080, 53/UDP, 9000/sctp]
    resources:
      requests: {cpu: 0.5, memory: 1.5 GiB}
      limits: {cpu: 2, memory: 2000000000}
    readiness: {port: 8080, delay: 500ms, period: 1m30s, timeout: 5s, failures: 2}
    liveness: {command: [echo, a b]}
    operator: {image: operator:1, command: [operate], env: {MODE: a}}
    storage:
      plain: {on-remove: keep}
      full:
        provider: loop
        size: 1G
        read-only: on
        on-remove: Destroy
        attributes: {key: value}
        volume-backed: true
        import: [a, "", c]
    expose:
      ports: [18080, 80:8080]
      service: routed
      annotations: {note: 007}
      options: {type: nodeport}
  routed:
    image: web:1
    ports: 8080
    expose: {hostname: "*.example.com", target: 8080}
  open: {image: web:1, ports: 8080, expose: true}
  closed: {image: web:1, scale: 0, expose: off}
