package audit

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// A bundle is a gzipped tar of certificates/ID.json and keys/ID.pem, so that tar
// and openssl can check it. This much of it holds about half a million.
const maxBundleBytes = 1 << 30

var (
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9-]`)
	// A volume that was abandoned, or restored from a backup, can end again.
	certificateEntry = regexp.MustCompile(`^(?:\./)?certificates/([^/.]*)(?:\.[0-9]+)?\.json$`)
	keyEntry         = regexp.MustCompile(`^(?:\./)?keys/[^/]+\.pem$`)
)

// WriteBundle packs certificates with the keys that they name.
func WriteBundle(w io.Writer, files []File, keys []ed25519.PublicKey) error {
	zipped := gzip.NewWriter(w)
	archive, now := tar.NewWriter(zipped), time.Now().Truncate(time.Second)
	add := func(name string, data []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data)), ModTime: now}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	taken, signers := map[string]int{}, map[string]bool{}
	for _, f := range files {
		name := unsafeInName.ReplaceAllString(f.ID, "_")
		if taken[name]++; taken[name] > 1 {
			name = fmt.Sprintf("%s.%d", name, taken[name])
		}
		if err := add("certificates/"+name+".json", f.Signed); err != nil {
			return err
		}
		c, _ := certificate.Parse(f.Signed)
		signers[c.KeyID] = true
	}
	for _, key := range keys {
		if id := certificate.KeyID(key); signers[id] {
			delete(signers, id)
			if err := add("keys/"+id+".pem", certificate.EncodePublic(key)); err != nil {
				return err
			}
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// Open reads a certificate, or those of a bundle. A bundle's own keys are not
// read: whoever can change a bundle can change them too.
func Open(path string) ([]File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, problem.Invalid.Errorf("%w", err)
	}
	defer f.Close()
	r := bufio.NewReader(f)
	var files []File
	if magic, _ := r.Peek(2); string(magic) == "\x1f\x8b" {
		files, err = unpack(path, r)
	} else {
		files = []File{{Source: path}}
		files[0].Signed, err = readSmall(r)
	}
	if err != nil {
		return nil, problem.Invalid.Errorf("%s is neither a certificate nor a whole bundle: %w", path, err)
	}
	return files, nil
}

func unpack(path string, r io.Reader) (files []File, err error) {
	zipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: zipped, N: maxBundleBytes}
	for archive := tar.NewReader(limited); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, limited) // gzip's checksum comes last
			h = nil
		}
		switch {
		case limited.N == 0:
			return nil, fmt.Errorf("it unpacks to more than the limit of %d MiB: export it in parts", maxBundleBytes>>20)
		case err != nil || h == nil:
			return files, err
		case h.Typeflag == tar.TypeDir || keyEntry.MatchString(h.Name):
			continue
		}
		m := certificateEntry.FindStringSubmatch(h.Name)
		if m == nil {
			return nil, fmt.Errorf("%.128q does not belong in one", h.Name)
		}
		signed, err := readSmall(archive)
		if err != nil {
			return nil, fmt.Errorf("%.128q: %w", h.Name, err)
		}
		files = append(files, File{Source: path + ":" + h.Name, ID: m[1], Signed: signed})
	}
}

func readSmall(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, durable.MaxSize+1))
	if len(data) > durable.MaxSize {
		return nil, fmt.Errorf("it is larger than a certificate's limit of %d bytes", durable.MaxSize)
	}
	return data, err
}
