package images

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// layout is a directory in the OCI image layout.
type layout string

func (b Builder) layout() layout { return layout(filepath.Join(b.Cache, "oci")) }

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
	manifest descriptor
	Config   descriptor   `json:"config"`
	Layers   []descriptor `json:"layers"`
}

func blobPath(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }

func readJSON[T any](l layout, path string) (value T, err error) {
	data, err := os.ReadFile(filepath.Join(string(l), path))
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

func (l layout) image(name string) (image, error) {
	all, err := readJSON[index](l, "index.json")
	if err != nil {
		return image{}, err
	}
	for _, manifest := range all.Manifests {
		if manifest.Annotations["org.opencontainers.image.ref.name"] == name {
			found, err := readJSON[image](l, blobPath(manifest.Digest))
			found.manifest = manifest
			return found, err
		}
	}
	return image{}, fmt.Errorf("no image %s in %s: remove %s to build all again", name, l, filepath.Dir(string(l)))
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

// export writes an archive for ctr. containerd does not miss a layer that it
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
		image.manifest.Annotations = map[string]string{"io.containerd.image.name": name}
		contents.Manifests = append(contents.Manifests, image.manifest)
		for _, blob := range append(image.Layers, image.Config, image.manifest) {
			if done[blob.Digest] {
				continue
			}
			done[blob.Digest] = true
			data, err := os.ReadFile(filepath.Join(string(l), blobPath(blob.Digest)))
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
