package pool

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"strconv"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// Certify signs c and stores it, with its public key, after the certificates that
// its id has, unless one of those stands for it. It returns the one that stands,
// which is then durable, and whether that is new.
//
// An id ends more than once if a backup brings it back. No file ever changes.
func (s *Handle) Certify(c certificate.Certificate, key ed25519.PrivateKey, stands func(filed certificate.Certificate) bool) (signed []byte, isNew bool, err error) {
	for c.Sequence = 1; ; c.Sequence++ {
		if signed, err = s.sign(c, key); err != nil {
			return nil, false, err
		}
		path := s.certificatePath(c.ID, c.Sequence)
		if err := s.createOnce(path, signed); !errors.Is(err, fs.ErrExist) {
			return signed, err == nil, err
		}
		earlier, filed, err := readCertificate(path)
		if err != nil || stands(filed) {
			return earlier, false, err
		}
	}
}

// Sequence is the number that Certify would find or give.
func (s *Handle) Sequence(id string, stands func(filed certificate.Certificate) bool) (int, error) {
	for n := 1; ; n++ {
		_, filed, err := readCertificate(s.certificatePath(id, n))
		if errors.Is(err, fs.ErrNotExist) {
			return n, nil
		} else if err != nil || stands(filed) {
			return n, err
		}
	}
}

func readCertificate(path string) (signed []byte, c certificate.Certificate, err error) {
	if signed, err = durable.Read(path); err != nil {
		return nil, c, err
	}
	if c, err = certificate.Parse(signed); err != nil {
		return nil, c, fmt.Errorf("%s: %w", path, err)
	}
	return signed, c, nil
}

// CertifyEarlierClaim stores the certificate of a claim that the volume had before
// its last, once for each scrub. Its name has no number, so that no release takes
// it for the id's latest.
func (s *Handle) CertifyEarlierClaim(c certificate.Certificate, key ed25519.PrivateKey) error {
	signed, err := s.sign(c, key)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(fmt.Appendln(nil, c.Namespace, c.Claim, c.Started.UnixNano(), c.Finished.UnixNano(), c.Outcome))
	if err := s.createOnce(s.state(certificatesDir, fmt.Sprintf("%s.claim-%x.json", c.ID, sum[:8])), signed); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// sign first makes sure that the pool has the public key.
func (s *Handle) sign(c certificate.Certificate, key ed25519.PrivateKey) ([]byte, error) {
	public := certificate.Public(key)
	keyPath := s.state(keysDir, certificate.KeyID(public)+".pem")
	text := certificate.EncodePublic(public)
	if info, err := os.Stat(keyPath); err != nil {
		if err := s.createOnce(keyPath, text); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	} else if info.Size() != int64(len(text)) {
		_ = durable.Replace(keyPath, text, 0o644) // commands go on naming a key that stays damaged
	}
	return certificate.Sign(c, key)
}

// Used reports whether the pool holds a record or a certificate.
func (s *Handle) Used() (bool, error) {
	for _, dir := range []string{recordsDir, certificatesDir} {
		if names, err := visible(s.state(dir)); err != nil || len(names) > 0 {
			return err == nil, err
		}
	}
	return false, nil
}

// certificatePath is where the nth certificate of a well-formed id is stored.
func (s *Handle) certificatePath(id string, n int) string {
	if n > 1 {
		id += "." + strconv.Itoa(n)
	}
	return s.state(certificatesDir, id+".json")
}

// Certificate reads an id's latest signed certificate, or returns fs.ErrNotExist.
func (s *Handle) Certificate(id string) ([]byte, error) {
	if strings.ContainsAny(id, "/\x00") {
		return nil, fs.ErrNotExist
	}
	var latest []byte
	for n := 1; ; n++ {
		signed, err := durable.Read(s.certificatePath(id, n))
		if n > 1 && errors.Is(err, fs.ErrNotExist) {
			return latest, nil
		} else if err != nil {
			return nil, err
		}
		latest = signed
	}
}

// Filed is a certificate's file.
type Filed struct{ ID, Path string }

// Certificates yields those whose id is wanted, or with nil all, in no order and in constant memory.
func (s *Handle) Certificates(wanted func(id string) bool) iter.Seq2[Filed, error] {
	return func(yield func(Filed, error) bool) {
		dir, err := os.Open(s.state(certificatesDir))
		if err == nil {
			defer dir.Close()
		}
		for err == nil {
			var names []string
			names, err = dir.Readdirnames(1024)
			for _, name := range names {
				id, _, _ := strings.Cut(name, ".")
				if id != "" && strings.HasSuffix(name, ".json") && (wanted == nil || wanted(id)) && !yield(Filed{id, s.state(certificatesDir, name)}, nil) {
					return
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Filed{}, err)
		}
	}
}

// PublicKeys are the keys that have signed here. Whoever can write to the pool
// can add one, so an auditor brings their own. damaged names each file that holds none.
func (s *Handle) PublicKeys() (all []ed25519.PublicKey, damaged []string, err error) {
	names, err := visible(s.state(keysDir))
	if err != nil {
		return nil, nil, err
	}
	for _, name := range names {
		if !strings.HasSuffix(name, ".pem") {
			continue
		}
		var keys []ed25519.PublicKey
		text, err := durable.Read(s.state(keysDir, name))
		if err == nil {
			keys, err = certificate.ParsePublic(text)
		}
		if err != nil {
			damaged = append(damaged, fmt.Sprintf("%s: %v", s.state(keysDir, name), err))
		}
		all = append(all, keys...)
	}
	return all, damaged, nil
}
