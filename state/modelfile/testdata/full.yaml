# Every key of the model file.
model: shop
applications:
  web:
    image: registry.example/web:1.10
    pull:
      username: deploy
      password: hunter2
    command: [sh, -c, 'exec httpd -p "$PORT" > log']
    args: [httpd, 007, ""]
    scale: 3
    env:
      GREETING: héllo wörld
      VERSION: 1.10
    secret-env:
      TOKEN: s3cr3t
    ports:
      - 8080
      - 53/udp
    resources:
      requests: {cpu: 250m, memory: 64Mi}
      limits: {cpu: 1.5, memory: 1G}
    readiness:
      path: /ready
      port: 8080
      delay: 1s
      period: 1m30s
      timeout: 500ms
      failures: 5
    liveness:
      command: [test, -e, alive]
    stop:
      signal: INT
      grace: 1m
    operator:
      image: registry.example/helper
      command: [helper, --watch]
      args: [--verbose]
      env: {MODE: "on"}
      secret-env: {TOKEN: h3lp3r}
    storage:
      cache: {}
      data:
        provider: loop
        size: 1.5 GiB
        path: /data
        read-only: true
        on-remove: destroy
        volume-backed: true
        attributes: {class: fast}
        import: [old-0, "", old-2]
    expose:
      ports: [18080:8080, 53/udp]
      from: [10.0.0.0/8, 192.0.2.7, "2001:db8::1"]
  migrate:
    image: migrate
    job: true
    user: 6
  api:
    image: api
    needs: [web, migrate]
    user: 101:103
    init:
      - [mkdir, -p, /tmp/run]
      - prepare --conf $(FILES)/api.conf $(WEB_HOST)
    files:
      api.conf: "upstream $(WEB_HOST):$(WEB_PORT)\n# héllo\n"
    secret-files: {tls/key: k3y}
    update: stop-first
    min-ready: 20s
    expose:
      hostname: api.example.com
      path: /v1
      target: 9090
      tls-secret: api-cert
      service: backend
      annotations: {example.com/team: shop}
      options: {class: public}
