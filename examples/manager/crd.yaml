# An Exposure asks for a Service of its namespace to be reachable. spec.exposure is
# a state.Exposure, and status has a state.FirewallReport, each in its JSON form.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exposures.chandler.example
spec:
  group: chandler.example
  scope: Namespaced
  names: {kind: Exposure, plural: exposures}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.status.value}
        - {name: Message, type: string, jsonPath: .status.status.message}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
