package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Pool is a pool's directory, read as the manual's page on formats lays it out.
type Pool string

// Pool is the driver's PoolDir.
func (d *Driver) Pool() Pool { return Pool(d.PoolDir) }

// State is a path in the pool's .cleanslate folder.
func (p Pool) State(parts ...string) string {
	return filepath.Join(append([]string{string(p), ".cleanslate"}, parts...)...)
}

// DataDir holds the volumes.
func (p Pool) DataDir() string { return filepath.Join(string(p), "cleanslate-volumes") }

// CertificatePath is where the certificate of an id is filed.
func (p Pool) CertificatePath(id string) string { return p.State("certificates", id+".json") }

// Certificate reads a certificate and checks its signature with the pool's key
// of that id. If there is none, the error matches fs.ErrNotExist.
func (p Pool) Certificate(id string) (certificate.Certificate, error) {
	signed, err := os.ReadFile(p.CertificatePath(id))
	if err != nil {
		return certificate.Certificate{}, err
	}
	c, err := certificate.Parse(signed)
	if err != nil {
		return c, err
	}
	text, err := os.ReadFile(p.State("keys", c.KeyID+".pem"))
	if err != nil {
		return c, fmt.Errorf("the certificate of %s has no key: %s", id, err.Error())
	}
	keys, err := certificate.ParsePublic(text)
	if err != nil {
		return c, err
	}
	return certificate.Verify(signed, keys)
}

// MustCertificate is Certificate for one that must be there.
func (p Pool) MustCertificate(t testing.TB, id string) certificate.Certificate {
	t.Helper()
	c, err := p.Certificate(id)
	Check(t, err)
	return c
}

// HasCertificate reports whether a certificate is filed, valid or not.
func (p Pool) HasCertificate(id string) bool {
	_, err := os.Stat(p.CertificatePath(id))
	return err == nil
}

// Certificates reads and verifies them all.
func (p Pool) Certificates(t testing.TB) []certificate.Certificate {
	t.Helper()
	var all []certificate.Certificate
	for _, name := range list(t, p.State("certificates")) {
		if id, ok := strings.CutSuffix(name, ".json"); ok {
			all = append(all, p.MustCertificate(t, id))
		}
	}
	return all
}

// DataPaths lists what the pool holds of a volume: its directory or its image.
func (p Pool) DataPaths(t testing.TB, id string) []string {
	t.Helper()
	var paths []string
	for _, name := range list(t, p.DataDir()) {
		if strings.Contains(name, Token(id)) {
			paths = append(paths, filepath.Join(p.DataDir(), name))
		}
	}
	return paths
}

// DataPath is the volume's one directory or image.
func (p Pool) DataPath(t testing.TB, id string) string {
	t.Helper()
	paths := p.DataPaths(t, id)
	if len(paths) != 1 {
		t.Fatalf("want one directory or image of %s, found %q", id, paths)
	}
	return paths[0]
}

// Contents lists the volumes, records and promises of space in the pool. It is
// empty once all volumes are released.
func (p Pool) Contents(t testing.TB) []string {
	t.Helper()
	var paths []string
	for _, dir := range []string{p.DataDir(), p.State("records"), p.State("ledger"), p.State("staging")} {
		for _, name := range list(t, dir) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func list(t testing.TB, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		Check(t, err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}
