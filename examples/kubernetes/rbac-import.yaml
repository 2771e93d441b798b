# What a host needs, beside rbac.yaml, to import a released claim that is bound to
# a volume. Volumes have no namespace, so this lets it change any in the cluster.
#   kubectl apply --filename rbac-import.yaml
#   kubectl create clusterrolebinding chandler-import-NAMESPACE \
#     --clusterrole chandler-import --serviceaccount NAMESPACE:chandler
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: chandler-import}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, patch]
