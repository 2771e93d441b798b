package provisioner

// TrustedText is implemented by a bundled driver that builds its statuses and log lines from
// names and counts. The engine then redacts only its errors. Otherwise a secret variable
// whose value is "postgres" or "1" would corrupt the status "waiting for postgres".
type TrustedText interface{ TrustText(Internal) }

// Internal restricts a method to the packages that can import this one.
type Internal struct{}
