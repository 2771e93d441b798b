model: shop
applications:
  db:
    command: [chandler-example, serve]
    ports: [5432]
    storage: {data: {size: 64MiB}}
  migrate:
    job: true
    needs: [db]
    command: [sh, -c, 'echo migrated >>"$STORAGE_LOG/runs"']
    storage: {log: {size: 1MiB}}
  web:
    command: [chandler-example, serve]
    needs: [db, migrate]
    secret-env: {GREETING: howdy}
    ports: [8080]
