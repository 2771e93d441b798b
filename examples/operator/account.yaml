apiVersion: chandler.example/v1
kind: Account
metadata: {name: alice}
spec: {username: alice}
