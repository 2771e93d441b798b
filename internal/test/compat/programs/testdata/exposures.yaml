applications:
  dns:
    command: [resolver, --port, $(PORT)]
    ports: [53/udp]
    expose: {port: 5353:53/udp, from: [10.0.0.0/8, 192.0.2.7]}
  api:
    image: registry.example/api:1.4
    ports: [8080]
    resources:
      requests: {cpu: 250m, memory: 64Mi}
      limits: {memory: 1G}
    readiness: {path: /ready, period: 5s}
    expose: {hostname: api.example.com, path: /v1, tls-secret: api-cert}
