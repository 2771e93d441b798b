# The image of the application "web". From the repository's root:
#
#   docker build --file examples/stack/Dockerfile --tag stack-web:1 .
FROM golang:1.27 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -buildvcs=false -o /stack-web ./examples/stack

FROM scratch
COPY --from=build /stack-web /usr/local/bin/stack-web
