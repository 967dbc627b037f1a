package pool

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// Certify signs c and files it, with its public key, unless its id has a
// certificate already. It returns the one that stands, which is then durable,
// and whether that is new.
func (s *Site) Certify(c certificate.Certificate, key ed25519.PrivateKey) (signed []byte, isNew bool, err error) {
	public := certificate.Public(key)
	keyPath := s.state(keysDir, certificate.KeyID(public)+".pem")
	if _, err := os.Stat(keyPath); err != nil {
		if err := s.createOnce(keyPath, certificate.EncodePublic(public)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, false, err
		}
	}
	if signed, err = certificate.Sign(c, key); err != nil {
		return nil, false, err
	}
	err = s.createOnce(s.CertificatePath(c.ID), signed)
	if errors.Is(err, fs.ErrExist) {
		signed, err = s.Certificate(c.ID)
		return signed, false, err
	}
	return signed, err == nil, err
}

// CertificatePath is where the certificate of a well-formed id is filed.
func (s *Site) CertificatePath(id string) string { return s.state(certificatesDir, id+".json") }

// Certificate reads a signed certificate, or gives fs.ErrNotExist.
func (s *Site) Certificate(id string) ([]byte, error) {
	if strings.ContainsAny(id, "/\x00") {
		return nil, fs.ErrNotExist
	}
	return durable.Read(s.CertificatePath(id))
}

// CertificateIDs lists the ids that have a certificate.
func (s *Site) CertificateIDs() ([]string, error) {
	names, err := visible(s.state(certificatesDir))
	var ids []string
	for _, name := range names {
		if id, ok := strings.CutSuffix(name, ".json"); ok {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// PublicKeys are the keys that have signed here. Whoever can write to the pool
// can add one, so an auditor brings their own.
func (s *Site) PublicKeys() ([]ed25519.PublicKey, error) {
	names, err := visible(s.state(keysDir))
	if err != nil {
		return nil, err
	}
	var all []ed25519.PublicKey
	for _, name := range names {
		if !strings.HasSuffix(name, ".pem") {
			continue
		}
		text, err := durable.Read(s.state(keysDir, name))
		if err != nil {
			return nil, err
		}
		keys, err := certificate.ParsePublic(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.state(keysDir, name), err)
		}
		all = append(all, keys...)
	}
	return all, nil
}
