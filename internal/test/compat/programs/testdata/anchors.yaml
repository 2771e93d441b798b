x-worker: &worker
  command: [worker]
  env: &env {LOG: info}
applications:
  mail: *worker
  video:
    <<: *worker
    scale: 4
    env: {<<: *env, QUEUE: video}
