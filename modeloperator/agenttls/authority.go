// Package agenttls is a certificate authority for the connections between a host and its agents.
// The host keeps the authority in a file, and serves with [Authority.ServerConfig]:
//
//	authority, err := agenttls.OpenAuthority("ca.pem")
//
// An agent gets [Authority.Cert] in its agent.conf, and passes it to [NewClientTLSConfig].
package agenttls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state/atomicfile"
)

// ServerName is what a host's certificate says, whatever its address. Its CA signs
// for no other server, so addresses can change with no new certificate.
const ServerName = "chandler-host"

// Authority is a host's certificate authority.
type Authority struct {
	pair   tls.Certificate
	macKey []byte
}

// OpenAuthority reads the CA in a file, which it first makes if there is none.
// Certificate and key share the file, so that a crash cannot part them.
func OpenAuthority(path string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = NewAuthorityPEM(); err == nil {
			err = atomicfile.WriteAlone(path, data)
		}
	}
	if err != nil {
		return nil, errors.Annotate(err, "the host's CA")
	}
	a, err := ParseAuthority(data)
	if err != nil {
		return nil, fmt.Errorf("the host's CA in %s is %w (%w): restore the file, or delete it to have a new CA made", path, errors.NotValid, err)
	}
	return a, nil
}

// NewAuthorityPEM makes a CA's certificate and key.
func NewAuthorityPEM() ([]byte, error) {
	// The agent's clock may be behind.
	from := time.Now().Add(-24 * time.Hour)
	cert, key, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Chandler CA"}, NotBefore: from, NotAfter: from.AddDate(100, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(cert), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...), nil
}

// ParseAuthority reads what [NewAuthorityPEM] has made.
func ParseAuthority(data []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	cert := pair.Leaf
	if err := cert.CheckSignatureFrom(cert); err != nil {
		return nil, err
	}
	if now := time.Now(); now.Before(cert.NotBefore) || now.After(cert.NotAfter) {
		return nil, fmt.Errorf("it is good only from %s to %s", cert.NotBefore.Format(time.DateOnly), cert.NotAfter.Format(time.DateOnly))
	}
	privateKey, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, err
	}
	macKey, err := hkdf.Key(sha256.New, privateKey, nil, "chandler credential MAC", sha256.Size)
	if err != nil {
		return nil, err
	}
	return &Authority{pair: pair, macKey: macKey}, nil
}

// issue makes a key and its certificate, which with no signer signs itself.
func issue(template *x509.Certificate, signer *tls.Certificate) ([]byte, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	return cert, key, err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Cert returns the PEM certificate that clients trust.
func (a *Authority) Cert() string { return string(certificatePEM(a.pair.Leaf.Raw)) }

// ComputeMAC returns an HMAC-SHA256 of message under a key that is derived from the CA's own. Every
// replica that has the CA computes the same value, and so can verify a credential without a lookup.
func (a *Authority) ComputeMAC(message []byte) []byte {
	mac := hmac.New(sha256.New, a.macKey)
	mac.Write(message)
	return mac.Sum(nil)
}

// ServerConfig issues a certificate for one run of the host.
func (a *Authority) ServerConfig() (*tls.Config, error) {
	cert, key, err := issue(&x509.Certificate{
		DNSNames: []string{ServerName}, NotBefore: a.pair.Leaf.NotBefore, NotAfter: a.pair.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &a.pair)
	if err != nil {
		return nil, errors.Annotate(err, "issuing the host's certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}}, nil
}

// NewClientTLSConfig trusts only a server whose certificate is from the CA of a PEM certificate.
func NewClientTLSConfig(caCert string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(caCert)) {
		return nil, errors.NotValidf("CA certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, ServerName: ServerName}, nil
}
