# The least that the operator needs, for a pod in the namespace default.
apiVersion: v1
kind: ServiceAccount
metadata: {name: account-operator, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: account-operator}
rules:
  - {apiGroups: [chandler.example], resources: [accounts], verbs: [get, list, watch, patch]}
  - {apiGroups: [chandler.example], resources: [accounts/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # An operator with no state.Secret in its types, and no SecretEnv, does not need this rule.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: account-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: account-operator}
subjects:
  - {kind: ServiceAccount, name: account-operator, namespace: default}
