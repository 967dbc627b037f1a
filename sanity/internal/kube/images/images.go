// Package images makes the cluster lab's container images without a registry:
// the upstream sidecars from their Go modules, the rest with buildah on a base
// from debootstrap. All is cached. It knows nothing of guests or Kubernetes.
package images

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The images that every node has from its start, besides the sidecars.
const (
	Pause   = "localhost/pause:test"
	Busybox = "localhost/busybox:test"
	MariaDB = "localhost/mariadb:test"
	// Runtime is the Dockerfile's last stage but one: our image without our binary.
	Runtime = "localhost/cleanslate-runtime:test"
)

// Tools are the programs that this package runs.
func Tools() []string {
	return []string{"apt-config", "buildah", "busybox", "containerd", "ctr", "debootstrap", "go", "mkfs.ext4", "unshare"}
}

// A Builder builds from one checkout into one cache.
type Builder struct {
	Checkout string
	Cache    string
	Logf     func(format string, args ...any)
}

// Set names what Prepare made. None of it may be changed.
type Set struct {
	// Store is an ext4 image of a containerd root with all images unpacked.
	// Unpacking in an emulated node would take minutes.
	Store              string
	SnapshotController string
	SnapshotCRDs       string
}

// Prepare makes all that does not depend on the product's source.
func (b Builder) Prepare(ctx context.Context) (Set, error) {
	unlock, err := b.lock(ctx)
	if err != nil {
		return Set{}, err
	}
	defer unlock()

	// One compiles while the other mostly waits for downloads and the disk.
	var programs string
	compiled := make(chan error, 1)
	go func() {
		var err error
		programs, err = b.sidecars(ctx)
		compiled <- err
	}()
	debian, err := b.debianImages(ctx)
	if err := errors.Join(err, <-compiled); err != nil {
		return Set{}, err
	}

	store, err := b.cached("store", key(debian, programs, fmt.Sprint(sidecarImages())), func(dir string) error {
		names, err := b.scratchImages(ctx, programs)
		if err != nil {
			return err
		}
		return b.unpack(ctx, dir, append(names, Runtime, MariaDB))
	})
	return Set{
		Store:              filepath.Join(store, storeFile),
		SnapshotController: filepath.Join(programs, "snapshot-controller"),
		SnapshotCRDs:       filepath.Join(programs, "crds"),
	}, err
}

// cached returns the directory that fill made for this key, in this run or an
// earlier one. It keeps one directory of each kind.
func (b Builder) cached(kind, key string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(b.Cache, kind, key)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(filepath.Dir(dir)); err != nil {
		return "", err
	}
	partial := dir + ".partial"
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return "", err
	}
	b.Logf("building %s, to be cached in %s", kind, b.Cache)
	start := time.Now()
	if err := fill(partial); err != nil {
		return "", fmt.Errorf("build %s: %w", kind, err)
	}
	b.Logf("built %s in %s", kind, time.Since(start).Round(time.Second))
	return dir, os.Rename(partial, dir)
}

func key(inputs ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// lock keeps other processes out of the cache.
func (b Builder) lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(b.Cache, 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(b.Cache, "lock"))
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { file.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil {
			file.Close()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), errors.Join(err, ctx.Err()))
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// run returns a program's standard output, or an error with the end of all it printed.
func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		printed := stdout.String() + stderr.String()
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, printed[max(0, len(printed)-4000):])
	}
	return strings.TrimSpace(stdout.String()), nil
}
