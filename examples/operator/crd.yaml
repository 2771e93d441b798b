apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accounts.chandler.example
spec:
  group: chandler.example
  scope: Namespaced
  names: {kind: Account, plural: accounts}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Secret, type: string, jsonPath: .status.secretName}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [username]
              properties:
                username: {type: string, pattern: '^[a-z][a-z0-9-]*$'}
                # This schema of a state.Secret admits only a reference, and no literal.
                password:
                  type: object
                  required: [secretKeyRef]
                  properties:
                    secretKeyRef:
                      type: object
                      required: [name, key]
                      properties: {name: {type: string}, key: {type: string}}
            status:
              type: object
              properties:
                file: {type: string}
                # The remaining fields are the same for every operator.
                observedGeneration: {type: integer, format: int64}
                secretName: {type: string}
                statusData: {type: object, additionalProperties: {type: string}}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
