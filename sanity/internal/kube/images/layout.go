package images

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// layout holds images in buildah's "dir" format, the one that it leaves
// uncompressed: inflating a layer is slow in an emulated node.
type layout string

func (b Builder) layout() layout { return layout(filepath.Join(b.Cache, "images")) }

func (l layout) dir(name string) string { return filepath.Join(string(l), key(name)) }

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type index struct {
	SchemaVersion int          `json:"schemaVersion"`
	Manifests     []descriptor `json:"manifests"`
}

type image struct {
	manifest  []byte
	MediaType string       `json:"mediaType"`
	Config    descriptor   `json:"config"`
	Layers    []descriptor `json:"layers"`
}

func blobPath(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

func (l layout) image(name string) (found image, err error) {
	if found.manifest, err = os.ReadFile(filepath.Join(l.dir(name), "manifest.json")); err != nil {
		return found, fmt.Errorf("image %s: %w: remove %s to build all again", name, err, filepath.Dir(string(l)))
	}
	err = json.Unmarshal(found.manifest, &found)
	return found, err
}

// layers returns the digests of the images' layers.
func (l layout) layers(names ...string) (map[string]bool, error) {
	digests := map[string]bool{}
	for _, name := range names {
		image, err := l.image(name)
		if err != nil {
			return nil, err
		}
		for _, layer := range image.Layers {
			digests[layer.Digest] = true
		}
	}
	return digests, nil
}

// export writes an OCI archive for ctr. containerd does not miss a layer that it
// has unpacked before, so those can be left out.
func (l layout) export(path string, names []string, leaveOut map[string]bool) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	archive := tar.NewWriter(file)
	add := func(name string, data []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}

	done := map[string]bool{}
	maps.Copy(done, leaveOut)
	contents := index{SchemaVersion: 2}
	for _, name := range names {
		image, err := l.image(name)
		if err != nil {
			return err
		}
		manifest := descriptor{
			MediaType: image.MediaType, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(image.manifest)),
			Size: int64(len(image.manifest)), Annotations: map[string]string{"io.containerd.image.name": name},
		}
		contents.Manifests = append(contents.Manifests, manifest)
		if err := add(blobPath(manifest.Digest), image.manifest); err != nil {
			return err
		}
		for _, blob := range append(image.Layers, image.Config) {
			if done[blob.Digest] {
				continue
			}
			done[blob.Digest] = true
			data, err := os.ReadFile(filepath.Join(l.dir(name), strings.TrimPrefix(blob.Digest, "sha256:")))
			if err != nil {
				return err
			}
			if err := add(blobPath(blob.Digest), data); err != nil {
				return err
			}
		}
	}
	data, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	if err := add("index.json", data); err != nil {
		return err
	}
	if err := add("oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return file.Close()
}
