{
  // JSON may have comments and trailing commas.
  "applications": {"web": {"image": "web:1", "ports": [8080,],},},
}
