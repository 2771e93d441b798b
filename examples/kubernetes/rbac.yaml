# The least that a host needs. Apply it in the model's namespace:
#   kubectl apply --namespace NAMESPACE --filename rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: chandler}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: chandler}
rules:
  - apiGroups: [""]
    resources: [services, secrets, serviceaccounts, persistentvolumeclaims]
    verbs: &manage [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: *manage
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: *manage
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: *manage
  # Without this, a drain can evict all of an application's units at once.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: *manage
  # Without this, the host undoes what a HorizontalPodAutoscaler does.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # Only for a model that has a job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: *manage
  # Without this, a job or an application with storage cannot say why its pods are refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Only for reading logs, which may hold secrets.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: chandler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: chandler}
subjects: [{kind: ServiceAccount, name: chandler}]
