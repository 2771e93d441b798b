# The image of the model's agent. It can run the host too. From the repository's root:
#
#   docker build --file examples/kubernetes/Dockerfile --tag REGISTRY/chandler-example:1 .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -buildvcs=false -trimpath -ldflags=-s -o /chandler-example ./examples/kubernetes

FROM scratch
# The host starts the agent by this path.
COPY --from=build /chandler-example /chandler-example
USER 65532:65532
ENTRYPOINT ["/chandler-example"]
