applications:
  archive:
    command: [archiver]
    storage:
      old: {size: 64MiB, import: web-data-0-0b6f3c1e-5d2a-4c7b-9e41-7a8d2f6b1c90}
