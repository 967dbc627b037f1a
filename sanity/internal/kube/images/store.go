package images

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	storeFile = "containerd.img"
	// Room for the images, and for what containers write to their own roots.
	storeSize = "6G"
)

const unpackConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`

// unpack has a containerd of its own unpack the images, and makes its root a disk image in dir.
func (b Builder) unpack(ctx context.Context, dir string, names []string) error {
	// Under dir, the socket's path could be too long.
	state, err := os.MkdirTemp("", "containerd")
	if err != nil {
		return err
	}
	defer os.RemoveAll(state)
	root, archive := filepath.Join(dir, "root"), filepath.Join(state, "images.tar")
	config, socket := filepath.Join(state, "config.toml"), filepath.Join(state, "socket")
	if err := os.WriteFile(config, []byte(unpackConfig), 0o644); err != nil {
		return err
	}
	if err := b.layout().export(archive, names, nil); err != nil {
		return err
	}
	layers, err := b.layout().layers(names...)
	if err != nil {
		return err
	}

	daemon := exec.CommandContext(ctx, "containerd", "--config", config, "--root", root, "--state", state, "--address", socket)
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := daemon.Start(); err != nil {
		return err
	}
	ctr := []string{"--address", socket, "--connect-timeout", "2m", "--namespace", "k8s.io"}
	_, err = run(ctx, "", "ctr", slices.Concat(ctr, []string{"images", "import", archive})...)
	if err == nil {
		// Packed layers would double the size of each node's copy.
		_, err = run(ctx, "", "ctr", slices.Concat(ctr, []string{"content", "rm"}, slices.Collect(maps.Keys(layers)))...)
	}
	_ = daemon.Process.Signal(syscall.SIGTERM)
	_ = daemon.Wait()
	if err != nil {
		return err
	}
	// containerd would remove their files only at its next collection.
	for digest := range layers {
		if err := os.RemoveAll(filepath.Join(root, "io.containerd.content.v1.content", blobPath(digest))); err != nil {
			return err
		}
	}

	if _, err := run(ctx, "", "mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", root, filepath.Join(dir, storeFile), storeSize); err != nil {
		return err
	}
	return os.RemoveAll(root)
}

// Whatever this leaves running or mounted ends with its namespaces.
const preload = `store=$1 state=$2; shift 2
	mkdir "$state/root"
	mount -o loop "$store" "$state/root"
	containerd --config "$state/config.toml" --root "$state/root" --state "$state" --address "$state/socket" &
	for archive; do ctr --address "$state/socket" --connect-timeout 2m --namespace k8s.io images import "$archive"; done
	kill $!; wait
	umount "$state/root"`

// Preload makes a copy of the Store that also has the archives from Product.
// The host unpacks them much faster than an emulated node would.
func (s Set) Preload(ctx context.Context, store string, archives []string) error {
	state, err := os.MkdirTemp("", "containerd")
	if err != nil {
		return err
	}
	defer os.RemoveAll(state)
	if err := os.WriteFile(filepath.Join(state, "config.toml"), []byte(unpackConfig), 0o644); err != nil {
		return err
	}
	if _, err := run(ctx, "", "cp", "--reflink=auto", "--sparse=always", s.Store, store); err != nil {
		return err
	}
	_, err = run(ctx, "", "unshare", append([]string{"--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-euc", preload, "sh", store, state}, archives...)...)
	return err
}
