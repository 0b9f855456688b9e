// Package certs builds TLS configurations from PEM files, and follows the files when they change.
package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// Files names PEM files. Any may be empty.
type Files struct{ Cert, Key, CA string }

// Source holds the last good contents of some Files.
type Source struct {
	logger *slog.Logger

	mutex  sync.Mutex
	bundle Bundle
	warned string // the stamp of the files when they last could not be read
}

// Bundle is the parsed contents of some Files.
type Bundle struct {
	files       Files
	stamp       string // of the files when they were read
	certificate []tls.Certificate
	authorities *x509.CertPool
}

// Open reads files.
func Open(files Files, logger *slog.Logger) (*Source, error) {
	bundle, err := ReadBundle(files)
	return &Source{logger: logger, bundle: bundle}, err
}

// SetBundle switches to other files. It is separate from ReadBundle so that a reload can fail before it changes anything.
func (s *Source) SetBundle(bundle Bundle) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.bundle = bundle
}

// ReadBundle reads and parses files.
func ReadBundle(files Files) (Bundle, error) {
	bundle := Bundle{files: files, stamp: files.stamp()}
	if files.Cert != "" {
		pair, err := readKeyPair(files)
		if err != nil {
			return Bundle{}, fmt.Errorf("certificate %s with key %s: %w", files.Cert, files.Key, err)
		}
		bundle.certificate = []tls.Certificate{pair}
	}
	if files.CA != "" {
		text, err := readPEM(files.CA)
		if err != nil {
			return Bundle{}, err
		}
		bundle.authorities = x509.NewCertPool()
		if !bundle.authorities.AppendCertsFromPEM(text) {
			return Bundle{}, fmt.Errorf("%s holds no certificate in PEM", files.CA)
		}
	}
	return bundle, nil
}

func readKeyPair(files Files) (tls.Certificate, error) {
	cert, certErr := readPEM(files.Cert)
	key, keyErr := readPEM(files.Key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// readPEM drops a byte order mark, behind which package pem would skip the first block.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

func (f Files) stamp() (stamp string) {
	for _, path := range []string{f.Cert, f.Key, f.CA} {
		if info, err := os.Stat(path); err == nil {
			stamp += fmt.Sprint(info.Size(), info.ModTime().Format(time.RFC3339Nano))
		}
	}
	return stamp
}

// current looks at the files on every handshake, which costs far less than the handshake.
// Files that failed are tried each time, since mending their permissions leaves their stamp as it was.
func (s *Source) current() ([]tls.Certificate, *x509.CertPool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if stamp := s.bundle.files.stamp(); stamp != s.bundle.stamp {
		bundle, err := ReadBundle(s.bundle.files)
		if err == nil {
			s.bundle = bundle
		} else if stamp != s.warned {
			s.warned = stamp
			s.logger.Warn("keeping the previous certificates", "error", err)
		}
	}
	return s.bundle.certificate, s.bundle.authorities
}

// Server returns a configuration for a listener. With a CA, clients must present a certificate from it.
func (s *Source) Server() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true}
		if config.Certificates, config.ClientCAs = s.current(); config.ClientCAs != nil {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		return config, nil
	}}
}

// Client returns a configuration for one connection. Without a CA it trusts the system's authorities.
func (s *Source) Client(serverName string) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true, ServerName: serverName}
	config.Certificates, config.RootCAs = s.current()
	return config
}
