model: shop
applications:
  db:
    image: postgres:15   # The local broker ignores it.
    command: [postgres, -D, $(STORAGE_DATA)/pg, -p, $(PORT), -h, "*", -k, ""]
    user: 999
    init: [[sh, -c, 'test -d "$STORAGE_DATA/pg" || initdb -D "$STORAGE_DATA/pg"']]
    stop: {signal: INT, grace: 1m}
    ports: [5432]
    storage: {data: {size: 1GiB}}
  migrate:
    image: postgres:15
    job: true
    needs: [db]
    command: [psql, -h, $(DB_HOST), -p, $(DB_PORT), -d, postgres, -f, $(FILES)/schema.sql]
    files: {schema.sql: "create table if not exists items (id serial)"}
  web:
    image: registry.example/shop:1
    command: [shop, --port, $(PORT)]
    needs: [db, migrate]
    secret-env: {DATABASE_URL: "postgres://$(DB_HOST):$(DB_PORT)/postgres"}
    scale: 3
    min-ready: 10s
    ports: [8080]
    expose: {port: 18080}
