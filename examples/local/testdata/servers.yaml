# Servers behind wrapper scripts, which must still stop cleanly and leave no process.
model: servers
applications:
  cache:
    # Redis saves its data as it stops.
    command: [redis-server, --bind, 127.0.0.1, --port, $(PORT), --dir, $(STORAGE_DATA)]
    ports: [6379]
    storage: {data: {}}
    expose: {port: 16379}
  web:
    command: [sh, -c, 'echo "$CONF" >"$STORAGE_RUN/nginx.conf" && exec nginx -e stderr -p "$STORAGE_RUN" -c nginx.conf']
    scale: 2
    env:
      CONF: |
        daemon off;
        pid nginx.pid;
        events {}
        http {
          access_log off;
          client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
          server { listen 127.0.0.1:$(PORT); return 200 "hello from nginx\n"; }
        }
    ports: [80]
    stop: {signal: QUIT} # It finishes its requests first.
    storage: {run: {size: 64MiB, on-remove: destroy}}
    expose: {port: 18081}
  db:
    command:
      - sh
      - -c
      # The cluster is made under another name, so that a stop in mid-initdb leaves no half of one.
      - |
        cd "$STORAGE_DATA" || exit
        test -d pg || { rm -rf new && initdb -U app -A trust new && mv new pg; } || exit
        exec postgres -D pg -h 127.0.0.1 -p "$PORT" -k ''
    ports: [5432]
    readiness: {command: [pg_isready, -h, 127.0.0.1, -p, $(PORT), -U, app, -d, postgres]}
    stop: {signal: INT, grace: 1m} # A fast shutdown, with time for its checkpoint.
    storage: {data: {}}
    expose: {port: 15432}
