package images

import (
	"context"
	"os"
	"path/filepath"
	"slices"
)

// sidecarImages gives each program the name of its upstream image, so that the
// chart's defaults find it. The versions are those of sanity/tools/go.mod. The
// registrar's tags do not resolve as Go modules, so it is pinned by commit.
func sidecarImages() map[string]string {
	const registry = "registry.k8s.io/sig-storage/"
	return map[string]string{
		"csi-node-driver-registrar": registry + "csi-node-driver-registrar:v2.18.1",
		"csi-provisioner":           registry + "csi-provisioner:v6.4.1",
		"csi-resizer":               registry + "csi-resizer:v2.3.1",
		"csi-snapshotter":           registry + "csi-snapshotter:v8.7.1",
	}
}

// sidecars returns a directory with the tools module's programs and the snapshot CRDs.
func (b Builder) sidecars(ctx context.Context) (string, error) {
	module := filepath.Join(b.Checkout, "sanity", "tools")
	requirements, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	return b.cached("sidecars", key(string(requirements)), func(dir string) error {
		if err := goBuild(ctx, module, dir+"/", "", "tool"); err != nil {
			return err
		}
		client, err := run(ctx, module, "go", "list", "-m", "-f", "{{.Dir}}",
			"github.com/kubernetes-csi/external-snapshotter/client/v8")
		if err != nil {
			return err
		}
		return os.CopyFS(filepath.Join(dir, "crds"), os.DirFS(filepath.Join(client, "config", "crd")))
	})
}

// goBuild makes stripped, static programs. It leaves the compiler's settings as
// they are, so that it shares the build cache with the test that called it.
func goBuild(ctx context.Context, module, output, ldflags string, packages ...string) error {
	cgo, err := run(ctx, module, "go", "env", "CGO_ENABLED")
	if err != nil {
		return err
	}
	ldflags += " -s -w"
	if cgo == "1" {
		ldflags += " -linkmode external -extldflags -static"
	}
	_, err = run(ctx, module, "go", slices.Concat([]string{"build", "-ldflags", ldflags, "-o", output}, packages)...)
	return err
}
