package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// Authority is a certificate authority made for one test.
type Authority struct {
	// File holds the authority's certificate in PEM.
	File string

	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// KeyPair names the PEM files of a certificate and its key.
type KeyPair struct{ CertFile, KeyFile string }

// NewAuthority makes an authority that nothing else trusts.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	authority := &Authority{t: t}
	var pair KeyPair
	authority.certificate, authority.key, pair = authority.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	authority.File = pair.CertFile
	return authority
}

// Issue makes a certificate for clients, and for servers on 127.0.0.1, on
// localhost or under the name itself.
func (a *Authority) Issue(name string) KeyPair {
	a.t.Helper()
	_, _, pair := a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{name, "localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	return pair
}

// ClientConfig trusts the authority, and presents a certificate of the given
// name unless that is empty.
func (a *Authority) ClientConfig(name string) *tls.Config {
	a.t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost", MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(a.certificate)
	if name != "" {
		pair := a.Issue(name)
		certificate, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
		must(a.t, err)
		config.Certificates = []tls.Certificate{certificate}
	}
	return config
}

func (a *Authority) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey, KeyPair) {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(a.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, parentKey := a.certificate, a.key
	if parent == nil {
		parent, parentKey = template, key
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	must(a.t, err)
	certificate, err := x509.ParseCertificate(signed)
	must(a.t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	must(a.t, err)
	dir := ShortDir(a.t)
	write := func(name, kind string, der []byte) string {
		return WriteFile(a.t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return certificate, key, KeyPair{write("cert.pem", "CERTIFICATE", signed), write("key.pem", "PRIVATE KEY", encodedKey)}
}
