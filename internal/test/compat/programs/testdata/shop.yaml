model: shop
applications:
  web:
    image: localhost/busybox:test  # Kubernetes only
    command: [sh, -c, 'exec busybox httpd -f -p "$PORT" -h "$STORAGE_DATA"']
    scale: 2
    env: {GREETING: hello}
    ports: [8080]
    storage:
      data: {size: 64MiB, path: /data}
    expose: {port: 18080}
