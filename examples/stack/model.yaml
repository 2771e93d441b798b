# PostgreSQL, a migration, Redis, a web server and nginx. "A real stack" in
# docs/hosts.md says how to run it, as root and as an ordinary user.
#
# Every server listens on 127.0.0.1. For Kubernetes, replace that with 0.0.0.0 throughout.
# Choose your own password for anything but a trial.
model: stack
applications:
  db:
    image: postgres:17
    user: 65534:65534 # nobody: initdb wants a user that has an account
    init:
      # The cluster gets its name only once it is complete, so this may be killed at any moment.
      - - sh
        - -ec
        - |
          cd "$STORAGE_DATA"
          test -d pg && exit
          rm -rf pg.new
          initdb -D pg.new -U app --pwfile "$FILES/password" -A scram-sha-256
          mv pg.new pg
    command: [postgres, -D, $(STORAGE_DATA)/pg, -h, 127.0.0.1, -p, $(PORT), -k, "", -c, hba_file=$(FILES)/pg_hba.conf]
    files:
      pg_hba.conf: host all all all scram-sha-256
    secret-files: {password: &password change-me}
    ports: [5432]
    readiness: {command: [pg_isready, -h, 127.0.0.1, -p, $(PORT), -U, app, -d, postgres]}
    stop: {signal: INT, grace: 1m} # a fast shutdown, with time for its checkpoint
    storage: {data: {size: 1GiB}}

  migrate:
    image: postgres:17
    user: 60001:60001
    job: true
    needs: [db]
    command: [psql, -X, -h, $(DB_HOST), -p, $(DB_PORT), -U, app, -d, postgres, -v, ON_ERROR_STOP=1, -1, -f, $(FILES)/schema.sql]
    secret-env: {PGPASSWORD: *password}
    files:
      schema.sql: |
        create table if not exists visits (id bigserial primary key, at timestamptz not null default now());

  cache:
    image: redis:7
    user: 60002:60002
    command: [redis-server, $(FILES)/redis.conf, --bind, 127.0.0.1, --port, $(PORT), --dir, $(STORAGE_DATA)]
    secret-files: {redis.conf: requirepass change-me}
    ports: [6379]
    storage: {data: {size: 64MiB}}

  web:
    image: stack-web:1 # examples/stack/Dockerfile
    user: 60003:60003
    needs: [db, migrate, cache]
    command: [stack-web, "127.0.0.1:$(PORT)"]
    scale: 2
    env: {GREETING: hello}
    secret-env:
      DATABASE_URL: postgres://app@$(DB_HOST):$(DB_PORT)/postgres
      PGPASSWORD: *password
      CACHE_PASSWORD: *password
    ports: [8080]
    min-ready: 2s

  front:
    image: nginx:1.27
    user: 60004:60004
    needs: [web]
    command: [nginx, -e, stderr, -p, $(STORAGE_RUN), -c, $(FILES)/nginx.conf]
    files:
      nginx.conf: |
        daemon off;
        pid nginx.pid;
        events {}
        http {
          access_log off;
          client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
          server {
            listen 127.0.0.1:$(PORT);
            location / { proxy_pass http://$(WEB_HOST):$(WEB_PORT); }
          }
        }
    ports: [8080]
    stop: {signal: QUIT} # it finishes its requests first
    storage: {run: {size: 64MiB, on-remove: destroy}}
    expose: {port: 18080}
