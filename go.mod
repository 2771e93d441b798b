module github.com/chandler-go/chandler

go 1.26.0

require (
	github.com/google/uuid v1.6.0
	github.com/juju/errors v1.0.0
	github.com/juju/names/v5 v5.0.0
	github.com/moby/sys/mountinfo v0.7.2
	github.com/stretchr/testify v1.10.0
	go.etcd.io/bbolt v1.4.3
	go.uber.org/goleak v1.3.0
	go.yaml.in/yaml/v3 v3.0.4
	golang.org/x/sys v0.31.0
	golang.org/x/text v0.23.0
	gopkg.in/tomb.v2 v2.0.0-20161208151619-d5d1b5820637
	pgregory.net/rapid v1.2.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/juju/clock v1.0.2 // indirect
	github.com/juju/loggo v1.0.0 // indirect
	github.com/juju/utils/v3 v3.1.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	golang.org/x/crypto v0.3.0 // indirect
	golang.org/x/net v0.7.0 // indirect
	gopkg.in/yaml.v2 v2.4.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
